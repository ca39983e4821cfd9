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
_COLOURS = 6


class AdaSwin(nn.Module):
    """Segments RGB images `(B, 3, H, W)` in [0, 1], of any size, and returns logits `(B, out_channels, H, W)`.

    The last two Swin stages and the image's colours are merged at 1/16 of the resolution. From there `decoder` takes
    over: `"adawarp"`; `"upsample"`, which is bilinear; or `"unet"`, which also reads the first two stages.

    Args:
        decoder: see above.
        out_channels: logits for each pixel.
        channels: the width of the merged features.
        dropout: the share of the encoder's channels that each training sample loses.
        encoder: a Swin model's name on the Hugging Face Hub, or its folder.
        fine_tune_stages: how many of the encoder's last stages train. The rest is not in `state_dict()`.
    """

    def __init__(
        self,
        decoder: Decoder = "adawarp",
        out_channels: int = 1,
        channels: int = 64,
        dropout: float = 0.3,
        encoder: str = SWIN_TINY,
        fine_tune_stages: int = 0,
    ) -> None:
        super().__init__()
        if decoder not in _DECODERS:
            raise ValueError(f"decoder must be one of {', '.join(_DECODERS)}, got {decoder!r}.")
        self.encoder = SwinEncoder(encoder, 4 if decoder == "unet" else 2, fine_tune_stages)
        *fine, middle, deepest = self.encoder.channels
        self.dropout, self.neck = nn.Dropout2d(dropout), _Neck(middle, deepest, channels)
        self.decoder = _DECODERS[decoder](channels, fine, out_channels)

    def forward(self, image: Tensor) -> Tensor:
        return self.decode(self.encode(image), image)

    def encode(self, image: Tensor) -> list[Tensor]:
        return self.encoder(_padded(image))

    def decode(self, features: Sequence[Tensor], image: Tensor) -> Tensor:
        """The head alone, on what `encode` gave for `image`."""
        *fine, middle, deepest = map(self.dropout, features)
        padded = _padded(image)
        colours = _colours(padded)
        logits = self.decoder(self.neck(middle, deepest, colours), fine, colours, padded)
        return crop(logits.float(), image.shape[2:])


class _Neck(nn.Module):
    """Merges the last two stages with the image's coarse colours, of which a frozen classifier keeps little."""

    def __init__(self, middle_channels: int, deepest_channels: int, channels: int) -> None:
        super().__init__()
        self.middle, self.deepest = (conv_block(n, channels, (1, 1)) for n in (middle_channels, deepest_channels))
        self.colours = nn.Sequential(
            conv_block(_COLOURS + 1, 32, (3, 3)), conv_block(32, channels, (3, 3), stride=(2, 2))
        )
        self.context, self.refine = nn.Sequential(_Residual(channels), _Residual(channels)), _Residual(channels)

    def forward(self, middle: Tensor, deepest: Tensor, colours: Tensor) -> Tensor:
        colours = F.avg_pool2d(colours, 2)
        rows, columns = (torch.linspace(-1, 1, n, device=colours.device) for n in colours.shape[2:])
        from_centre = (3 * torch.hypot(rows[:, None], columns) - 2).expand(len(colours), 1, -1, -1)
        x = self.middle(middle) + self.colours(torch.cat([colours, from_centre], dim=1))
        return self.refine(x + _resized(self.context(self.deepest(deepest) + F.avg_pool2d(x, 2)), x))


class _Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(conv_block(channels, channels, (3, 3)), Conv(channels, channels, (3, 3), gain=0.3))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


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
    """Plain upsampling, plus a correction that follows the image's edges."""

    def __init__(self, channels: int, fine_channels: Sequence[int], out_channels: int) -> None:
        super().__init__()
        self.skip = _UNetDecoder(channels, (), out_channels)
        self.narrow, self.mix = Conv(channels, 16 - _COLOURS, (1, 1)), _Residual(16)
        self.upsample = AdaWarp(2, 16, out_channels, spatial_rate=4, hidden_channels=16, image_channels=3)

    def forward(self, coarse: Tensor, fine: Sequence[Tensor], colours: Tensor, image: Tensor) -> Tensor:
        # A coarse feature is splatted from 4 x 4 places, so that it reaches every bin that its pixels will read.
        features = self.mix(torch.cat([_resized(self.narrow(coarse).float(), colours), colours], dim=1))
        green_first = image.roll(-1, 1)  # the guide starts as the first channel, and red shows pigment least
        return self.skip(coarse, fine, colours, image) + self.upsample(features, green_first)


class _UNetDecoder(nn.Module):
    """Without fine stages, this is plain upsampling."""

    def __init__(self, channels: int, fine_channels: Sequence[int], out_channels: int) -> None:
        super().__init__()
        widths = [channels >> level for level in range(len(fine_channels) + 1)]
        self.levels = nn.ModuleList(map(_UpBlock, widths, reversed(fine_channels), widths[1:]))
        self.project = Conv(widths[-1], out_channels, (1, 1))

    def forward(self, coarse: Tensor, fine: Sequence[Tensor], colours: Tensor, image: Tensor) -> Tensor:
        for level, skip in zip(self.levels, reversed(fine), strict=True):
            coarse = level(coarse, skip)
        return _resized(self.project(coarse).float(), image)


_DECODERS = {"adawarp": _AdaWarpDecoder, "upsample": _UNetDecoder, "unet": _UNetDecoder}


def _colours(image: Tensor) -> Tensor:
    """At 1/4 of the resolution: the colours as they are, and standardised within each image."""
    small = F.avg_pool2d(image, 4)
    centred = small - small.mean((2, 3), keepdim=True)
    spread = (centred.square().mean((1, 2, 3), keepdim=True) + 1e-3).sqrt()
    return torch.cat([4 * small - 2, centred / spread], dim=1)


def _resized(x: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(x, like.shape[2:], mode="bilinear")


def _padded(image: Tensor) -> Tensor:
    """Whole cells of the deepest stage, so that every stage covers the same extent."""
    if image.ndim != 4 or image.shape[1] != 3:
        raise ValueError(f"Expected RGB images (B, 3, H, W), got {tuple(image.shape)}.")
    below, right = (-n % STRIDE for n in image.shape[2:])
    return F.pad(plain(image), (0, right, 0, below), "replicate") if below or right else plain(image)
