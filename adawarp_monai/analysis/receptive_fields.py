"""Effective receptive fields (Luo et al., NeurIPS 2016; Fig. 11 of the paper)."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from adawarp_monai.ops.tensors import plain, precise


def effective_receptive_field(
    network: Callable[[Tensor], Tensor],
    inputs: Tensor,
    layer: nn.Module | None = None,
    position: Sequence[int] | None = None,
) -> Tensor:
    """How much each input voxel sways one output voxel: a map `(*spatial)` that sums to 1.

    It is the magnitude of the gradient, averaged over channels and inputs. Each input counts equally, and takes its
    own random mixture of the output's channels, since their plain sum can be constant. Call `network.eval()` first.

    Args:
        network: takes one tensor. Its weights' gradients are left alone.
        inputs: `(B, C, *spatial)`, like those that it was trained on. They pass through it one at a time.
        layer: a module inside it, whose last output `(B, C, *spatial)` stands in for the network's.
        position: the index of the output voxel; the centre by default.
    """
    generator, total = torch.Generator().manual_seed(0), torch.zeros(inputs.shape[2:], device=inputs.device)
    for item in precise(inputs).split(1):
        item = item.detach().requires_grad_()
        with torch.enable_grad():
            output = _output(network, item, layer)
            index = [n // 2 for n in output.shape[2:]] if position is None else position
            if len(index) != output.ndim - 2:
                raise ValueError(f"position {tuple(index)} does not name a voxel of the output {tuple(output.shape)}.")
            unit = output[0].movedim(0, -1)[tuple(index)]
            if unit.requires_grad:
                mixture = torch.randn(len(unit), generator=generator).to(unit)
                gradient = torch.autograd.grad(unit, item, mixture, materialize_grads=True)[0][0].abs().sum(0)
                total += gradient / gradient.sum().clamp_min(torch.finfo(gradient.dtype).tiny)
    if not total.sum() > 0:
        raise ValueError("No finite gradient reaches the inputs. Is the output constant, or made under no_grad?")
    return total / total.sum()


def receptive_width(receptive_field: Tensor, share: float = 0.9) -> float:
    """The side, in voxels, of a square or cube as large as the fewest voxels that hold `share` of the map."""
    if not 0 < share < 1:
        raise ValueError(f"share must lie between 0 and 1, got {share}.")
    held = receptive_field.flatten().double().sort(descending=True).values.cumsum(0)
    return (int((held < share * held[-1]).sum()) + 1) ** (1 / receptive_field.ndim)


def _output(network: Callable[[Tensor], Tensor], item: Tensor, layer: nn.Module | None) -> Tensor:
    if layer is None:
        output = network(item)
    else:
        seen: list[Tensor] = []

        def keep(module: nn.Module, inputs: object, result: Tensor) -> None:
            seen.append(result.clone() if isinstance(result, Tensor) else result)  # an in-place ReLU may follow

        with layer.register_forward_hook(keep):
            network(item.clone())
        if not seen:
            raise ValueError(f"The network never called this {type(layer).__name__}.")
        output = seen[-1]
    if not isinstance(output, Tensor):
        raise TypeError(f"Expected one tensor as output, got {type(output).__name__}. Pick one with a lambda.")
    return plain(output)
