"""The backbone of the detector and the outliner: MobileNetV3-Small with timm's ImageNet weights."""

import timm
import torch
from torch import Tensor, nn

from gaitprint.errors import TrainingError

TIMM_MODEL_NAME = "mobilenetv3_small_100.lamb_in1k"
_PIXEL_MEAN = 114
_PIXEL_STD = 58


class _Float32Conv2d(nn.Conv2d):
    """A convolution exempt from CPU autocast. Depthwise gradients are several times slower in bfloat16."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float()).to(x.dtype)


class Backbone(nn.Module):
    """Maps BGR images (batch, 3, height, width) in [0, 255] to feature maps at strides 4, 8, 16 and 32."""

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        try:
            mobilenet = timm.create_model(TIMM_MODEL_NAME, pretrained=pretrained)
        except OSError as error:
            remedy = "check the connection to huggingface.co, or use --init shipped"
            raise TrainingError(f"timm/{TIMM_MODEL_NAME}", "cannot be downloaded", remedy) from error
        first_block, *blocks = mobilenet.blocks
        stem = nn.Sequential(mobilenet.conv_stem, mobilenet.bn1, first_block)
        self.stages = nn.ModuleList([stem, blocks[0], nn.Sequential(*blocks[1:3]), blocks[3]])
        with torch.no_grad():  # convert the pretrained input channels from RGB to BGR
            stem[0].weight.copy_(stem[0].weight.flip(1))  # type: ignore[operator]
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups > 1:
                layer.__class__ = _Float32Conv2d

    def forward(self, images: Tensor) -> list[Tensor]:
        x = (images - _PIXEL_MEAN) / _PIXEL_STD
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        return features
