"""The optimiser and schedule that make a short CPU run enough."""

from collections.abc import Iterable

import torch
from torch import Tensor


class ConvMuon(torch.optim.AdamW):
    """Muon for convolution kernels and AdamW for the rest. `torch.optim.Muon` takes only matrices, and torch 2.9.

    Muon steps along the orthogonalised momentum, here scaled to the size of a typical AdamW step.
    """

    def __init__(self, params: Iterable[Tensor], lr: float, weight_decay: float = 0.01, momentum: float = 0.95) -> None:
        params = list(params)
        is_kernel = [weight.ndim > 2 and len(weight) > 4 for weight in params]
        groups = [
            {"params": [w for w, kernel in zip(params, is_kernel, strict=True) if kernel == wanted]}
            for wanted in (True, False)
        ]
        super().__init__(groups, lr, betas=(momentum, 0.99), weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        torch.nn.utils.clip_grad_norm_([w for group in self.param_groups for w in group["params"]], 1.0, foreach=True)
        settings = self.param_groups[0]
        rate, decay = settings["lr"], settings["betas"][0]
        kernels, pushes = [weight for weight in settings["params"] if weight.grad is not None], []
        for weight in kernels:
            if not (state := self.state[weight]):  # AdamW's loader expects a step
                state.update(momentum=torch.zeros_like(weight), step=torch.zeros(()))
            state["momentum"].lerp_(weight.grad, 1 - decay)
            pushes.append(weight.grad.lerp_(state["momentum"], decay).movedim(1, -1).flatten(1))
            weight.grad = None  # so that AdamW passes over it
        for weight, direction in zip(kernels, _orthogonalise(pushes), strict=True):
            in_memory_order = weight.mul_(1 - rate * settings["weight_decay"]).movedim(1, -1)
            in_memory_order.sub_(
                direction.reshape(in_memory_order.shape), alpha=0.2 * rate * max(direction.shape) ** 0.5
            )
        super().step()


def _orthogonalise(matrices: list[Tensor]) -> list[Tensor]:
    """Five quintic Newton-Schulz steps, which bring every singular value near 1.

    They run on the small Gram matrices, so that all those of one size share each product.
    """
    wide = [matrix.T if len(matrix) > matrix.shape[1] else matrix for matrix in matrices]
    result = list(matrices)
    for size in {len(matrix) for matrix in wide}:
        members = [index for index, matrix in enumerate(wide) if len(matrix) == size]
        gram = torch.stack([wide[index] @ wide[index].T for index in members])
        energy = gram.diagonal(dim1=1, dim2=2).sum(1).clamp_min(1e-24).view(-1, 1, 1)
        identity = torch.eye(size, device=gram.device)
        gram, whitening = gram / energy, identity / energy.sqrt()
        for _ in range(5):
            factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315).add_(identity, alpha=3.4445)
            gram, whitening = factor @ gram @ factor, factor @ whitening
        for index, left in zip(members, whitening, strict=True):
            result[index] = left @ wide[index] if wide[index] is matrices[index] else (left @ wide[index]).T
    return result


def warm_then_decay(
    optimizer: torch.optim.Optimizer, steps: int, power: float = 1.0, warm_up: int = 50
) -> torch.optim.lr_scheduler.LambdaLR:
    """A linear warm-up, then polynomial decay to zero."""
    return torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, (step + 1) / max(1, warm_up)) * max(0, 1 - step / max(1, steps)) ** power
    )
