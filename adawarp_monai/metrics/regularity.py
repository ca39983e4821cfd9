"""How regular a field is, from its Jacobian determinant `(*spatial)`."""

from torch import Tensor

_TRIM = 2


def sd_log_jacobian(determinant: Tensor) -> float:
    """Learn2Reg's SDlogJ: the standard deviation of log(det J + 3), without two voxels at each face.

    The offset hides folds, so give `folded_share` beside it.
    """
    core = determinant[tuple(slice(_TRIM, -_TRIM) if n > 2 * _TRIM else slice(None) for n in determinant.shape)]
    return float((core + 3).clamp_min(1e-9).log().std(correction=0))


def folded_share(determinant: Tensor, mask: Tensor | None = None) -> float:
    """The share of voxels, within `mask` if there is one, where det J <= 0 or is undefined."""
    values = determinant if mask is None else determinant[mask != 0]
    return 1 - int((values > 0).count_nonzero()) / values.numel() if values.numel() else float("nan")
