"""The network of Castro 2016, Figure 4, and the three smaller networks that precede it in training."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gaitprint.features.flow import CUBOID_FRAMES
from gaitprint.training.flow_cnn.fft_convolution import convolve_fft, convolve_row_dft

_NEW_UNIT_WEIGHT_SCALE = 0.1
"""Scales the weights from added units to pretrained units, so that widening barely changes their outputs."""


@dataclass(frozen=True)
class Stage:
    """Hyperparameters of one of the four training stages. `widths` lists conv1 to conv4, full5 and full6."""

    widths: tuple[int, ...]
    use_response_norm: bool
    dropout: float
    momentum: float


def _build_stages(shared_widths: tuple[int, ...], *stage_widths: tuple[int, ...]) -> tuple[Stage, ...]:
    """Return four stages with `shared_widths` for conv1 to conv3 and `stage_widths` for the remaining layers."""
    hyperparameters = [(False, 0.0, 0.9), (True, 0.1, 0.9), (True, 0.1, 0.9), (True, 0.4, 0.95)]
    return tuple(
        Stage((*shared_widths, *widths), use_response_norm, dropout, momentum)
        for widths, (use_response_norm, dropout, momentum) in zip(stage_widths, hyperparameters, strict=True)
    )


PRESETS = {
    "full": _build_stages((96, 192, 512), (512, 512, 256), (512, 512, 256), (2048, 2048, 1024), (4096, 4096, 2048)),
    "reduced": _build_stages((24, 192, 512), (512, 512, 256), (512, 512, 256), (1024, 1024, 512), (2048, 2048, 1024)),
}


class FlowNet(nn.Module):
    """A CNN from flow cuboids (batch, 50, 60, 60) to L2-normalized embeddings.

    The spatial sizes of the successive feature maps are 60, 54, 27, 12, 6, 4, 2 and 1.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, stage: Stage, use_paper_schedule: bool = False) -> None:
        super().__init__()
        self.stage = stage
        conv1_width, conv2_width, conv3_width, conv4_width, full5_width, full6_width = stage.widths
        self.register_buffer("mean", torch.zeros(1))
        self.register_buffer("scale", torch.ones(1))
        self.conv1 = nn.Conv2d(2 * CUBOID_FRAMES, conv1_width, 7)
        self.normalise = ResponseNorm(conv1_width) if stage.use_response_norm else nn.Identity()
        self.conv2 = nn.Conv2d(conv1_width, conv2_width, 5, stride=2)
        self.conv3 = nn.Conv2d(conv2_width, conv3_width, 3)
        self.conv4 = nn.Conv2d(conv3_width, conv4_width, 2)
        self.full5 = nn.Linear(conv4_width, full5_width)
        self.full6 = nn.Linear(full5_width, full6_width)
        for layer in (self.conv1, self.conv2, self.conv3, self.conv4, self.full5, self.full6):
            if use_paper_schedule:
                # At the paper's learning rate, He initialization diverges and a std of 0.01 does not converge.
                nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
            else:
                _init_looks_linear(layer, paired_inputs=layer is not self.conv1, paired_outputs=layer is not self.full6)

    def extract_features(self, cuboids: Tensor) -> Tensor:
        """Return the output of `full6` for `cuboids`, before L2 normalization."""
        x = functional.relu(self._apply_conv1((cuboids - self.mean) * self.scale))
        x = functional.relu(self.conv2(functional.max_pool2d(self.normalise(x), 2)))
        x = functional.relu(self.conv3(functional.max_pool2d(x, 2)))
        x = functional.relu(self.conv4(functional.max_pool2d(x, 2))).flatten(1)
        x = functional.dropout(functional.relu(self.full5(x)), self.stage.dropout, self.training)
        return self.full6(x)

    def _apply_conv1(self, x: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            x = convolve_row_dft(x, self.conv1.weight)
        elif x.is_cuda:
            x = functional.conv2d(x, self.conv1.weight)
        else:
            x = convolve_fft(x, self.conv1.weight)
        return x + self.conv1.bias[:, None, None]  # type: ignore[index]

    def forward(self, cuboids: Tensor) -> Tensor:
        return functional.normalize(self.extract_features(cuboids), dim=1)


@torch.no_grad()
def _init_looks_linear(layer: nn.Conv2d | nn.Linear, paired_inputs: bool, paired_outputs: bool) -> None:
    """Apply the "looks linear" initialization of Balduzzi et al. 2017 to `layer`.

    The weights are orthogonal, with units in pairs of opposite sign, so that ReLUs discard no information. With
    standard random initialization, the top layers retain little except what discriminates the training subjects.
    """
    out_channels, in_channels, *kernel_size = layer.weight.shape
    shape = (out_channels >> paired_outputs, in_channels >> paired_inputs, *kernel_size)
    weights = nn.init.orthogonal_(torch.empty(shape))
    weights /= weights.flatten(1).norm(dim=1).mean()
    for axis, is_paired in enumerate((paired_outputs, paired_inputs)):
        if is_paired:
            weights = torch.stack([weights, -weights], axis + 1).flatten(axis, axis + 1)
    layer.weight.copy_(weights)
    nn.init.zeros_(layer.bias)  # type: ignore[arg-type]


class ResponseNorm(nn.Module):
    """An equivalent of `nn.LocalResponseNorm(5)` that uses a 1x1 convolution and is several times faster."""

    band: Tensor
    ones: Tensor

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        is_neighbor = (torch.arange(channel_count)[:, None] - torch.arange(channel_count)).abs() <= 2
        self.register_buffer("band", 2e-5 * is_neighbor[:, :, None, None], persistent=False)
        self.register_buffer("ones", torch.ones(channel_count), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        root = torch.sqrt(functional.conv2d(x * x, self.band, self.ones))
        return x / (root * torch.sqrt(root))


class FlowTrainingModule(nn.Module):
    """A `FlowNet` with a softmax classifier over `subject_count` training subjects."""

    def __init__(self, stage: Stage, subject_count: int, use_paper_schedule: bool = False) -> None:
        super().__init__()
        self.network = FlowNet(stage, use_paper_schedule)
        self.softmax = nn.Linear(stage.widths[-1], subject_count)

    def compute_logits(self, cuboids: Tensor) -> Tensor:
        features = self.network.extract_features(cuboids)
        return self.softmax(functional.dropout(features, self.network.stage.dropout, self.training))

    def forward(self, cuboids: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.compute_logits(cuboids).float(), labels)

    @torch.no_grad()
    def transfer_weights(self, source: nn.Module) -> None:
        """Copy each tensor of the narrower `source` into the leading slice of this module's tensor."""
        for name, source_tensor in source.state_dict().items():
            target_tensor = self.state_dict()[name]
            if target_tensor.ndim > 1:
                target_tensor[: len(source_tensor), source_tensor.shape[1] :] *= _NEW_UNIT_WEIGHT_SCALE
            target_tensor[tuple(slice(size) for size in source_tensor.shape)] = source_tensor
