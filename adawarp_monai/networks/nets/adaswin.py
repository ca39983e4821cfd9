"""Ada-Swin (Appendix E of the paper) and its two controls, which differ only in how they reach full resolution."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adawarp_monai.networks.blocks.adaptive_filters import AdaWarp
from adawarp_monai.networks.blocks.convolution import Conv, conv_block
from adawarp_monai.networks.nets.swin import SWIN_TINY, SwinEncoder
from adawarp_monai.ops.tensors import crop, plain

Decoder = Literal["adawarp", "upsample", "unet"]
STRIDE = 32


class AdaSwin(nn.Module):
    """Segments RGB images `(B, 3, H, W)` in [0, 1], of any size, and returns logits `(B, out_channels, H, W)`.

    The last two Swin stages are merged at 1/16 of the resolution. From there `decoder` takes over: `"adawarp"`;
    `"upsample"`, which is bilinear; or `"unet"`, which also reads the first two stages.

    Args:
        decoder: see above.
        out_channels: logits for each pixel.
        channels: the width of the merged features.
        encoder: a Swin model's name on the Hugging Face Hub, or its folder.
        fine_tune_stages: how many of the encoder's last stages train. The rest is not in `state_dict()`.
    """

    def __init__(
        self,
        decoder: Decoder = "adawarp",
        out_channels: int = 1,
        channels: int = 64,
        encoder: str = SWIN_TINY,
        fine_tune_stages: int = 0,
    ) -> None:
        super().__init__()
        if decoder not in _DECODERS:
            raise ValueError(f"decoder must be one of {', '.join(_DECODERS)}, got {decoder!r}.")
        self.encoder = SwinEncoder(encoder, 4 if decoder == "unet" else 2, fine_tune_stages)
        *fine, middle, deepest = self.encoder.channels
        self.deepest = conv_block(deepest, channels, (1, 1))
        self.merge = _UpBlock(channels, middle, channels)
        self.decoder = _DECODERS[decoder](channels, fine, out_channels)

    def forward(self, image: Tensor) -> Tensor:
        return self.decode(self.encode(image), image)

    def encode(self, image: Tensor) -> list[Tensor]:
        return self.encoder(_padded(image))

    def decode(self, features: Sequence[Tensor], image: Tensor) -> Tensor:
        """The head alone, on what `encode` gave for `image`."""
        *fine, middle, deepest = features
        coarse = self.merge(self.deepest(deepest), middle)
        return crop(self.decoder(coarse, fine, _padded(image)).float(), image.shape[2:])


class _UpBlock(nn.Module):
    """Doubles the resolution and merges one encoder stage."""

    def __init__(self, in_channels: int, skip_channels: int, out_channels: int) -> None:
        super().__init__()
        self.skip = conv_block(skip_channels, out_channels, (1, 1))
        self.blocks = nn.Sequential(
            conv_block(in_channels + out_channels, out_channels, (3, 3)), conv_block(out_channels, out_channels, (3, 3))
        )

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.blocks(torch.cat([_resized(x, skip), self.skip(skip)], dim=1))


class _AdaWarpDecoder(nn.Module):
    def __init__(self, channels: int, fine_channels: Sequence[int], out_channels: int) -> None:
        super().__init__()
        self.narrow = Conv(channels, 13, (1, 1))
        self.upsample = AdaWarp(2, 16, out_channels, image_channels=3, spatial_rate=4, hidden_channels=16)

    def forward(self, coarse: Tensor, fine: Sequence[Tensor], image: Tensor) -> Tensor:
        # A coarse feature is splatted from 4 x 4 places, so that it reaches every bin that its pixels will read.
        colours = F.avg_pool2d(image, 4)
        return self.upsample(torch.cat([_resized(self.narrow(coarse).float(), colours), 4 * colours - 2], 1), image)


class _UNetDecoder(nn.Module):
    """Without fine stages, this is plain upsampling."""

    def __init__(self, channels: int, fine_channels: Sequence[int], out_channels: int) -> None:
        super().__init__()
        widths = [channels >> level for level in range(len(fine_channels) + 1)]
        self.levels = nn.ModuleList(map(_UpBlock, widths, reversed(fine_channels), widths[1:]))
        self.project = Conv(widths[-1], out_channels, (1, 1))

    def forward(self, coarse: Tensor, fine: Sequence[Tensor], image: Tensor) -> Tensor:
        for level, skip in zip(self.levels, reversed(fine), strict=True):
            coarse = level(coarse, skip)
        return _resized(self.project(coarse).float(), image)


_DECODERS = {"adawarp": _AdaWarpDecoder, "upsample": _UNetDecoder, "unet": _UNetDecoder}


def _resized(x: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(x, like.shape[2:], mode="bilinear")


def _padded(image: Tensor) -> Tensor:
    """Whole cells of the deepest stage, so that every stage covers the same extent."""
    if image.ndim != 4 or image.shape[1] != 3:
        raise ValueError(f"Expected RGB images (B, 3, H, W), got {tuple(image.shape)}.")
    below, right = (-n % STRIDE for n in image.shape[2:])
    return F.pad(plain(image), (0, right, 0, below), "replicate") if below or right else plain(image)
