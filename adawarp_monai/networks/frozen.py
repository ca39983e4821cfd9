"""An inference-only copy of a network for the CPU, with less overhead around each convolution."""

import copy

import torch
from torch import Tensor, nn

from adawarp_monai.networks.blocks.convolution import Conv, NormAct
from adawarp_monai.networks.blocks.grid_convolution import GridConv
from adawarp_monai.ops.tensors import channels_last


class _FusedConv(nn.Module):
    """Weights cast once, not at every call, with any ReLU that follows done in the same pass."""

    def __init__(self, conv: Conv, dtype: torch.dtype, relu: bool) -> None:
        super().__init__()
        geometry = conv.padding, conv.stride, [1] * len(conv.stride), 1
        self.weight = conv.weight.detach().to(dtype)
        self.settings: tuple[object, ...] = (
            conv.bias.detach().to(dtype),
            *geometry,
            "relu" if relu else "none",
            [],
            None,
        )

    def forward(self, x: Tensor) -> Tensor:
        x = channels_last(x.to(self.weight.dtype))
        return torch.ops.mkldnn._convolution_pointwise.default(x, self.weight, *self.settings)


def freeze(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    """The same function as `network` under an autocast to `dtype`. It uses an operator of torch's own compiler."""
    if not torch.backends.mkldnn.is_available() or (
        dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported()
    ):
        return network
    network, rectified = copy.deepcopy(network).cpu(), set()
    for block in network.modules():
        match list(block.children()) if isinstance(block, nn.Sequential) else None:
            case [Conv() | GridConv() as conv, NormAct(layers=nn.ReLU()) as activation]:
                rectified.add([part for part in conv.modules() if isinstance(part, Conv)][-1])
                activation.layers = nn.Identity()
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, Conv):
                setattr(parent, name, _FusedConv(child, dtype, child in rectified))
    return network
