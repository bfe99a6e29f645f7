"""Network speed compared with float32 PyTorch baselines on the same cores."""

import numpy as np
import torch
from torch import nn

from benchmarks.measure import Measurement, measure_seconds, print_row
from gaitprint import Walk, load_method
from gaitprint.training.export import export_onnx
from gaitprint.training.flow_cnn.network import PRESETS, FlowNet
from gaitprint.training.layers import make_conv_block
from gaitprint.training.stridenet.network import StrideNet
from gaitprint.training.stridenet.stages import BRANCH_STEP_FRACTIONS
from gaitprint.training.stridenet.task import BranchTrainingModule
from gaitprint.utils.onnx_model import OnnxModel

_BATCH_SIZE = 64
_WALKS_PER_SUBJECT = 4
_TRAINING_SUBJECT_COUNT = 74  # CASIA-B subjects 001-074


class ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            make_conv_block(in_channels, out_channels, stride), make_conv_block(out_channels, out_channels, relu=False)
        )
        if in_channels == out_channels:
            self.shortcut = nn.Identity()
        else:
            self.shortcut = make_conv_block(in_channels, out_channels, stride, 1, relu=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


@torch.inference_mode()
def benchmark_stridenet(walk: Walk) -> None:
    """Print the time to embed `walk`, relative to a backbone with the architecture of GaitBase.

    That backbone is a ResNet-9 with 64-128-256-512 channels and strides 1-2-2-1, applied to each 64x44 frame.
    """
    backbone = nn.Sequential(
        make_conv_block(1, 64),
        ResidualBlock(64, 64, 1),
        ResidualBlock(64, 128, 2),
        ResidualBlock(128, 256, 2),
        ResidualBlock(256, 512, 1),
    ).eval()
    frames = torch.from_numpy(walk.silhouettes[:, None, :, 10:54]).float()
    baseline_s = measure_seconds(lambda: backbone(frames).amax(dim=0))
    method = load_method("stridenet")
    measurement = Measurement(measure_seconds(lambda: method.encode([walk])))
    print_row(f"stridenet, {walk.frames} silhouettes to embedding", measurement, GaitBase=baseline_s)


def benchmark_flow_cnn() -> None:
    """Print the time of the full-size network with random weights, relative to the paper's layers in PyTorch."""
    network = FlowNet(PRESETS["full"][-1]).eval()
    cuboids = torch.randn(12, 50, 60, 60)
    onnx_model = OnnxModel(export_onnx(network, cuboids[:2]).SerializeToString(), "flow-cnn")
    relu, pool = nn.ReLU(), nn.MaxPool2d(2)
    reference = nn.Sequential(
        *(network.conv1, relu, nn.LocalResponseNorm(5), pool),
        *(network.conv2, relu, pool),
        *(network.conv3, relu, pool),
        *(network.conv4, relu, nn.Flatten()),
        *(network.full5, relu, network.full6),
    )
    with torch.inference_mode():
        expected = nn.functional.normalize(reference(cuboids)).numpy()
        min_cosine = np.sum(onnx_model(cuboids.numpy()) * expected, axis=1).min()
        baseline_s = measure_seconds(lambda: reference(cuboids))
    measurement = Measurement(measure_seconds(lambda: onnx_model(cuboids.numpy())))
    print_row(f"flow-cnn, 12 cuboids (cosine {min_cosine:.4f})", measurement, PyTorch=baseline_s)


def time_float32_training_step() -> float:
    """Return the seconds for a float32 forward and backward pass, as a weighted mean over stridenet's branches."""
    network = StrideNet()
    labels = torch.arange(_BATCH_SIZE) // _WALKS_PER_SUBJECT
    input_shapes = [(16, 64, 44), *((2, 32, 4, branch.extractor.feature_count) for branch in network.branches[1:])]

    def time_branch_step(branch: nn.Module, input_shape: tuple[int, ...]) -> float:
        module = BranchTrainingModule(branch, _TRAINING_SUBJECT_COUNT, fine_tuning=False)
        batch = torch.rand(_BATCH_SIZE, *input_shape)
        return measure_seconds(lambda: module(batch, labels).backward())

    return sum(
        fraction * time_branch_step(branch, shape)
        for branch, shape, fraction in zip(network.branches, input_shapes, BRANCH_STEP_FRACTIONS.values(), strict=True)
    )
