"""The Muon optimizer, and the split of a module's parameters between Muon and AdamW."""

import torch
from torch import Tensor, nn

from gaitprint.training.layers import GroupedLinear

_MUON_LR = 0.02
_ADAMW_LR = 3e-3
_ADAMW_WEIGHT_DECAY = 0.1
_NEWTON_SCHULZ_ITERATIONS = 4


class Muon(torch.optim.Optimizer):
    """SGD with Nesterov momentum and orthogonalized updates (Jordan 2024).

    Unlike `torch.optim.Muon`, it supports convolution kernels.
    """

    def __init__(self, parameters: list[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                momentum = self.state[parameter].setdefault("momentum", torch.zeros_like(parameter))
                momentum.lerp_(parameter.grad, 0.1)
                lookahead = parameter.grad.lerp(momentum, 0.9)
                matrices = lookahead if lookahead.ndim == 3 else [lookahead.flatten(1)]
                update = torch.stack([_orthogonalize_matrix(matrix) for matrix in matrices]).reshape(parameter.shape)
                parameter.mul_(1 - group["lr"] * group["decay"]).add_(update, alpha=-group["lr"])


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` with all singular values close to 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


def create_muon_and_adamw(
    module: nn.Module, lr_scale: float = 1.0, weight_decay: float = 0.05
) -> list[torch.optim.Optimizer]:
    """Return Muon for the weights of `module` that precede a batch norm, and AdamW for its other parameters.

    `lr_scale` multiplies both learning rates. `weight_decay` applies to Muon only.
    """
    layers = list(module.modules())
    muon_parameters = [layer.weight for layer in layers if isinstance(layer, nn.Conv2d) and layer.bias is None]
    muon_parameters += [layer.weight for layer in layers if isinstance(layer, GroupedLinear)]
    muon_ids = {id(parameter) for parameter in muon_parameters}
    remaining = [parameter for parameter in module.parameters() if id(parameter) not in muon_ids]
    adamw_groups = [
        {"params": [parameter for parameter in remaining if parameter.ndim > 1], "weight_decay": _ADAMW_WEIGHT_DECAY},
        {"params": [parameter for parameter in remaining if parameter.ndim == 1], "weight_decay": 0.0},
    ]
    return [
        Muon(muon_parameters, _MUON_LR * lr_scale, weight_decay),  # type: ignore[arg-type]
        torch.optim.AdamW(adamw_groups, _ADAMW_LR * lr_scale, fused=True),
    ]
