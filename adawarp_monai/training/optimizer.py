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
        kernels = self.param_groups[0]
        learning = [
            (weight, weight.grad)
            for group in self.param_groups
            for weight in group["params"]
            if weight.grad is not None
        ]
        torch.nn.utils.clip_grad_norm_([weight for weight, _ in learning], 1.0)
        for weight in kernels["params"]:
            if weight.grad is None:
                continue
            decay = kernels["betas"][0]
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            self.state[weight].setdefault("step", torch.zeros(()))  # AdamW's loader expects it
            momentum.lerp_(weight.grad, 1 - decay)
            direction = _orthogonalise(weight.grad.lerp(momentum, decay).flatten(1))
            weight.mul_(1 - kernels["lr"] * kernels["weight_decay"])
            weight.sub_(direction.view(weight.shape), alpha=0.2 * kernels["lr"] * max(direction.shape) ** 0.5)
            weight.grad = None  # so that AdamW passes over it
        super().step()


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Five quintic Newton-Schulz steps, which bring every singular value near 1."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if tall else matrix) / matrix.norm().clamp_min(1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.T if tall else x).contiguous()


def warm_then_decay(
    optimizer: torch.optim.Optimizer, steps: int, power: float = 1.0, warm_up: int = 50
) -> torch.optim.lr_scheduler.LambdaLR:
    """A linear warm-up, then polynomial decay to zero."""
    return torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, (step + 1) / max(1, warm_up)) * max(0, 1 - step / steps) ** power
    )
