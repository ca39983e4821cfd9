"""Losses on a field alone."""

from collections.abc import Sequence

from torch import Tensor, nn

from adawarp_monai.ops.fields import jacobian_determinant
from adawarp_monai.ops.tensors import per_axis, precise


class GradientSmoothnessLoss(nn.Module):
    """The mean squared forward difference, averaged over the axes. Central differences would miss a checkerboard.

    `axis_weights` can weaken the penalty between thick slices.
    """

    def __init__(self, axis_weights: float | Sequence[float] = 1.0) -> None:
        super().__init__()
        self.axis_weights = axis_weights

    def forward(self, field: Tensor) -> Tensor:
        field, dims = precise(field), field.ndim - 2
        loss = field[..., :0].sum()
        for dim, weight in enumerate(per_axis(self.axis_weights, dims, "axis_weights"), start=2):
            if field.shape[dim] > 1:
                loss = loss + weight / dims * field.diff(dim=dim).square().mean()
        return loss


class FoldingLoss(nn.Module):
    """The mean amount by which the Jacobian determinant falls short of `margin`."""

    def __init__(self, margin: float = 0.1) -> None:
        super().__init__()
        self.margin = margin

    def forward(self, field: Tensor) -> Tensor:
        return (self.margin - jacobian_determinant(field)).relu().mean()
