"""Generated short-axis hearts at end-diastole and end-systole, with exact labels (1 RV, 2 myocardium, 3 LV).

Shapes are analytic. Their ranges span healthy, dilated and hypertrophic hearts; no scan or mask is sampled.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.ops.filtering import gaussian_blur
from adawarp_monai.ops.sampling import resize, warp

SPACING = (1.8, 1.8, 10.0)


def phantom_case(seed: int | list[int], size: int = 80) -> dict[str, Any]:
    """A case like ACDC's, in memory: end-diastole is fixed and end-systole moves."""
    rng = np.random.default_rng(seed)
    images, labels = _Scene(rng, int(rng.integers(6, 11)), size).render()
    grid = Grid((size, size, images.shape[1]), np.diag([-SPACING[0], -SPACING[1], SPACING[2], 1]))
    case: dict[str, Any] = {"name": f"phantom {seed}"}
    for phase, key in enumerate(("fixed", "moving")):
        case[key] = Image(images[phase].permute(1, 2, 0).numpy(), grid, case["name"])
        case[f"{key}_label"] = Image(labels[phase].permute(1, 2, 0).numpy(), grid, case["name"])
    return case


@dataclass
class _Shapes:
    """Signed distances in mm, negative inside, and shares of each slice; all broadcast to `(phase, slice, x, y)`."""

    cavity: Tensor
    left: Tensor
    right: Tensor
    right_cavity: Tensor
    depth_in_cavity: Tensor
    left_share: Tensor
    right_share: Tensor
    squeeze: Tensor


class _Scene:
    def __init__(self, rng: np.random.Generator, slices: int, size: int) -> None:
        self.rng, self.shape = rng, (slices, size, size)
        line = (torch.arange(size) - size / 2) * SPACING[0]
        self.z = (torch.arange(slices) * SPACING[2]).view(1, -1, 1, 1)
        # Each slice has its own breath-hold, shared by both phases, and the long axis leans a little.
        shifts = rng.uniform(-13, 13, (2, 1)) + rng.normal(0, rng.uniform(0, 2), (2, slices))
        shifts += rng.normal(0, 0.9, (2, 1)) * (np.arange(slices) - slices / 2)
        self.offset = torch.tensor(shifts, dtype=torch.float32).view(2, 1, slices, 1, 1)
        self.across, self.down = line.view(-1, 1) - self.offset[0], line.view(1, -1) - self.offset[1]
        self.turn = rng.uniform(0, 2 * math.pi)
        self.x = self.across * math.cos(self.turn) + self.down * math.sin(self.turn) - 10
        self.y = self.down * math.cos(self.turn) - self.across * math.sin(self.turn)
        self.failure = rng.uniform(0, 1) ** 1.5  # 0 for a vigorous heart, 1 for a dilated one that barely beats

    def uniform(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def by_phase(self, diastole: float, systole: float) -> Tensor:
        return torch.tensor([diastole, systole], dtype=torch.float32).view(2, 1, 1, 1)

    def noise(self, width: float, depth: float = 20.0, count: int = 1) -> Tensor:
        """Smooth noise of about unit size, with blobs `width` mm wide and `depth` mm deep."""
        steps = (depth / SPACING[2], width / SPACING[0], width / SPACING[0])
        coarse = [min(n, math.ceil(n / step) + 1) for n, step in zip(self.shape, steps, strict=True)]
        values = resize(torch.from_numpy(self.rng.standard_normal((count, 1, *coarse), np.float32)), self.shape)
        return 1.5 * (gaussian_blur(values, (0, 2, 2), renormalise=True) if width > 12 else values)[:, 0]

    def shapes(self) -> _Shapes:
        u, failure, z = self.uniform, self.failure, self.z
        top = float(z.max())
        base, apex = u(-9, 11), top + u(-9, 12)
        descent = (1 - 0.7 * failure) * u(6, 15)
        valve = self.by_phase(base, base + descent)
        along = ((z - valve) / (self.by_phase(apex, apex - u(0, 5) * (1 - failure)) - valve)).clamp(0, 2)

        radius = u(20, 29) + failure * u(3, 13)
        wall = u(9, 19) if failure < 0.3 and u(0, 1) < 0.3 else u(5, 9)
        kept = min(0.97, u(0.46, 0.72) + failure * u(0.25, 0.42))
        profile = (1 - along ** u(1.8, 3.2)).clamp_min(0).sqrt()
        bumps, beats = self.noise(35, 35, 4), self.noise(28, 25, 2)[:, None] * self.by_phase(0, 1)
        x = self.x - self.by_phase(0, u(-3, 3)) + u(0.8, 2.6) * bumps[0] + u(0, 1.2) * beats[0]
        y = self.y - self.by_phase(0, u(-3, 3)) + u(0.8, 2.6) * bumps[1] + u(0, 1.2) * beats[1]
        distance = torch.hypot(x * u(0.92, 1.2) * self.by_phase(1, u(0.94, 1.06)), y * u(0.88, 1.08))
        relaxed = (radius + wall) * profile - wall * (1 + u(0.05, 0.2) * bumps[2])
        squeeze = 1 - self.by_phase(0, 1 - kept) * (0.85 + u(0.1, 0.7) * along + u(0, 0.2) * bumps[3])
        inner = relaxed * squeeze.clamp_min(0.05)
        # The wall keeps its volume, so it thickens as the cavity narrows and shortens.
        muscle = (((radius + wall) * profile) ** 2 - relaxed.clamp_min(0) ** 2) * self.by_phase(
            1, u(1, 1.3 - failure / 5)
        )
        outer = (inner.clamp_min(0) ** 2 + muscle.clamp_min(0)).sqrt() - 3 * (profile == 0)

        right_kept = min(0.97, u(0.55, 0.85) + (u(0, 0.3) if u(0, 1) < 0.25 + failure / 2 else 0))
        right_base = base + u(-3, 7)
        right_valve = self.by_phase(right_base, right_base + descent * u(0.7, 1.1) + u(0, 7))
        right_apex = apex - u(-4, 14) - self.by_phase(0, u(0, 12) * (1.2 - right_kept))
        right_along = ((z - right_valve) / (right_apex - right_valve)).clamp(0, 2)
        taper = (1 - right_along ** u(1.1, 2.2)).clamp_min(0) ** u(0.5, 0.9)
        width = (u(32, 55) if u(0, 1) < 0.2 else u(17, 35)) * taper * self.by_phase(1, right_kept)
        length = (0.62 * outer + u(0.3, 0.75) * (radius + wall) * taper) * self.by_phase(1, right_kept ** u(0.3, 0.9))
        bends = self.noise(32, 25, 4)
        bends = bends[:2, None] * u(1.5, 3.5) + bends[2:, None] * self.by_phase(0, u(0, 2))
        reach = (0.5 * outer + 0.6 * width).clamp_min(1)
        p = (x + 0.5 * outer + 0.4 * width + bends[0]) / reach
        q = (y + bends[1] + u(-8, 8) + u(-12, 12) * (taper - 0.5)) / length.clamp_min(1)
        skewed = p * (1 + u(-0.35, 0.35) * q.clamp(-1, 1)) + u(-0.3, 0.3) * q
        power = u(1.7, 2.8)
        right = ((skewed.abs() ** power + q.abs() ** power) ** (1 / power) - 1) * reach + 30 * (width < 3)

        left_share = ((z - valve + u(0, 0.25) * y) / SPACING[2] + 0.5).clamp(0, 1)
        right_share = ((z - right_valve) / SPACING[2] + 0.5).clamp(0, 1)
        left_share = (left_share + 2 * ((z - valve) / SPACING[2] + 0.5).clamp(0, 1)) / 3
        left = distance - outer
        return _Shapes(
            distance - inner,
            left,
            right,
            torch.maximum(right, -left),
            distance / inner.clamp_min(1),
            left_share,
            right_share,
            squeeze,
        )

    def surroundings(self, blood: float, muscle: float, fat: float) -> Tensor:
        """Lung, liver, fat, chest wall and vessels in random places, drawn a little after the heart as it beats."""
        u, image = self.uniform, torch.full(self.shape, fat)
        organs = self.noise(u(35, 60), 60, 3)
        fine = self.noise(u(10, 20), 20, 3)
        for organ, level in zip(
            organs + 0.15 * fine, (muscle * u(0.7, 1.8), muscle * u(0.4, 1), u(0, 0.08)), strict=True
        ):
            border = organ - u(-0.1, 0.6)
            image = torch.lerp(image, torch.tensor(level), (border * u(6, 20)).clamp(0, 1))
            image = image * (1 - u(0, 0.8) * (1 - (border * 14).abs()).clamp_min(0))
            image = torch.lerp(image, torch.tensor(fat), u(0, 1) * (1 - (border * 9 + 2).abs()).clamp_min(0))
        image = torch.lerp(image, torch.tensor(blood), ((fine[0] - u(1, 1.8)) * 6).clamp(0, 1))
        image = image * (1 + u(0, 0.3) * self.noise(4, 10)[0])
        distance = torch.hypot(self.across, self.down).clamp_min(1)
        pull = u(0, 2.5) * (1 - 0.7 * self.failure) * torch.exp(-((distance / 55) ** 2)) / distance
        field = torch.stack([torch.zeros_like(distance), self.across * pull, self.down * pull], dim=1)
        return torch.cat([image[None], warp(image[None, None], field)[0]])

    def strands(self, width: float, squeeze: float) -> Tensor:
        """Noise that contracts with the heart, for trabeculae and papillary muscles."""
        relaxed = self.noise(width, self.uniform(10, 25))
        spread = (1 / squeeze - 1) / SPACING[0]
        shift = torch.full_like(self.across + self.down, -self.uniform(0, 0.8))
        centre = 10 * math.cos(self.turn), 10 * math.sin(self.turn)
        field = torch.stack(
            [shift, (self.across - centre[0]) * spread + 0 * shift, (self.down - centre[1]) * spread + 0 * shift], dim=1
        )
        return torch.cat([relaxed, warp(relaxed[None], field)[0]])

    def render(self) -> tuple[Tensor, Tensor]:
        u, s = self.uniform, self.shapes()
        blood = u(0.55, 1)
        muscle, fat = blood * u(0.1, 0.5), u(0.35, 1.1)
        softness = u(1.2, 2.5) + u(0, 5) * (self.z / self.z.max()) ** 3  # thick slices blur the sloping apex

        def inside(distance: Tensor) -> Tensor:
            return (0.5 - distance / softness).clamp(0, 1)

        def paint(image: Tensor, level: Tensor | float, cover: Tensor) -> Tensor:
            return image + (level - image) * cover

        heart, patches = torch.minimum(s.left, s.right - 2), self.noise(28, 40, 3)
        pad = (u(-2, 4) + u(1, 4) * patches[0] + u(0, 7) * torch.exp(-(s.left.abs() + s.right.abs()) / 14)).clamp_min(0)
        image = self.surroundings(blood, muscle, fat)
        image = paint(image, muscle * u(0.2, 1), inside(heart - pad - u(0, 2)) * u(0, 1))
        image = paint(image, fat, inside(heart - pad) * pad.clamp(0, 1))

        flow = 1 + u(0.02, 0.16) * self.noise(u(8, 20), 10, 2)
        wall = muscle * (1 + u(0, 0.2) * self.noise(8, 10, 2))
        kept = float(s.squeeze[1].mean().clamp_min(0.4))
        threshold = u(0.7, 2.2) - u(0, 1.4) * self.z / self.z.max() - u(0, 1) * (1 + s.right / 7).clamp(0, 1)
        right_strands = ((self.strands(u(3, 6), kept**0.5) - threshold + self.by_phase(0, u(0, 0.5))) * 1.2).clamp(0, 1)
        right_blood = blood * u(0.7, 1.1) * flow
        ventricles = paint(image, wall * u(0.4, 1.3), inside(s.right - u(0.8, 2.6) * self.by_phase(1, u(1, 1.7))))
        ventricles = paint(ventricles, paint(right_blood, wall, right_strands * u(0.4, 1)), inside(s.right))

        # Above the valves lie the atria and great vessels: bright and thin-walled, and never labelled.
        lobes = self.noise(u(22, 34), 40) + self.by_phase(0, 1) * 0.4 * self.noise(30, 40)
        vessels = torch.maximum(heart + u(1, 6) + 2 * patches[1], (u(0.1, 0.35) - (lobes + u(-0.4, 0.4)).abs()) * 14)
        atria = paint(paint(image, fat * u(0.4, 1), inside(heart)), wall, inside(vessels - u(1, 3)))
        atria = paint(atria, blood * flow * u(0.75, 1.1), inside(vessels))
        image = paint(atria, ventricles, _sharpen(s.right_share))

        # Papillary muscles and trabeculae count as cavity; they crowd together as it closes.
        rim = (s.depth_in_cavity - u(0.55, 0.8)) * u(2, 5) - u(0.4, 1.6) + self.by_phase(0, u(0.3, 2) * (1 - kept))
        left_strands = self.strands(u(3, 6), kept) + rim + 0.8 * torch.tanh(self.x / 12) + self.z / self.z.max() - 0.5
        papillary = self.papillary_muscles(s, kept)
        cavity = paint(blood * flow, wall, torch.maximum(left_strands.clamp(0, 1) * u(0.4, 1), papillary))
        left = paint(image, wall * u(0.3, 1), inside(s.left - u(0, 1)))
        left = paint(paint(left, wall, inside(s.left + 1)), cavity, inside(s.cavity))
        image = paint(image, left, _sharpen(s.left_share)) * (1 + u(0, 0.1) * self.noise(5, 10, 2))

        image = gaussian_blur((image * torch.exp(u(0, 0.25) * self.noise(70, 80)))[None], (0, *[u(0.3, 1)] * 2), True)[
            0
        ]
        image = (image + u(0.003, 0.035) * torch.from_numpy(self.rng.standard_normal(image.shape, np.float32))).abs()
        in_left = (s.left_share > 0.5) & (s.left < 0)
        in_right = (s.right_cavity < 0) & (s.right_share.mean((2, 3), keepdim=True) > 0.5)
        labels = torch.where(in_left, torch.where(s.cavity < 0, 3, 2), in_right.long())
        return image.clamp(0, 1), labels.to(torch.uint8)

    def papillary_muscles(self, s: _Shapes, kept: float) -> Tensor:
        u, bearing = self.uniform, torch.atan2(self.y, self.x)
        height = self.z / self.z.max()
        size = (
            u(0.1, 0.28)
            * (1 - ((height - u(0.4, 0.6)) / 0.42) ** 2).clamp_min(0)
            * self.by_phase(1, kept ** -u(0.5, 1))
        )
        depth = u(0.6, 0.85) + 0.2 * (height - 0.5)
        cover = torch.zeros(())
        for angle in (u(0.4, 1.4), -u(0.4, 1.4)):
            gap = torch.hypot(s.depth_in_cavity - depth, (bearing - angle) * depth * u(0.6, 1.1))
            cover = torch.maximum(cover, ((size - gap) * 14).clamp(0, 1))
        return cover


def _sharpen(share: Tensor) -> Tensor:
    return (2 * share - 0.5).clamp(0, 1)
