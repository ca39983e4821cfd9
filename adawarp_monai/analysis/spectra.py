"""Fourier spectra of fields and masks (Figs. 1 and 9 of the paper)."""

import torch
from torch import Tensor

from adawarp_monai.ops.tensors import along, precise


def power_spectrum(values: Tensor) -> Tensor:
    """The energy at each frequency of a field or mask `(B, C, *spatial)`, summed over batch and channels.

    Frequency zero lies at index `n // 2` of each axis. The spectrum's sum is that of the squared values.
    To transform thick slices one by one, move them into the batch.
    """
    if values.ndim < 3:
        raise ValueError(f"Expected a field or mask (B, C, *spatial), got {tuple(values.shape)}.")
    power = torch.fft.fftn(precise(values), dim=tuple(range(2, values.ndim)), norm="ortho").abs().square()
    return torch.fft.fftshift(power.sum((0, 1)))


def energy_beyond(spectrum: Tensor, factor: float) -> float:
    """The share of a `power_spectrum` that a grid `factor` times as coarse cannot hold."""
    if not factor >= 1:
        raise ValueError(f"factor must be at least 1, got {factor}.")
    highest = spectrum.new_zeros(())
    for axis, n in enumerate(spectrum.shape):
        cycles = (torch.arange(n, device=spectrum.device) - n // 2).abs() / n
        highest = torch.maximum(highest, along(axis, cycles, spectrum.ndim))
    return float(spectrum[highest > 0.5 / factor].sum() / spectrum.sum()) if spectrum.any() else 0.0
