"""Keypoints with a known answer, and the spline that they are compared with."""

from types import SimpleNamespace

import numpy as np
from scipy.interpolate import RBFInterpolator

from adawarp_monai import Grid, Image, read_image
from tests.helpers import texture


def spline(fixed, moving):
    """The 3D thin-plate spline, as a function from points to their displacements."""
    return RBFInterpolator(fixed, moving - fixed, kernel="linear", degree=1)


def sliding_case(wall="cylinder", guide="mask", count=400, noise=0.0, seed=0, shape=(64, 60, 56), spacing=2.0):
    """Two bodies that deform smoothly and slide about 10 mm past each other. `near` lies within 5 mm of the wall."""
    random, grid = np.random.default_rng(seed), Grid(shape, np.diag([spacing] * 3 + [1]))
    phases = random.uniform(0, 2 * np.pi, (2, 3))

    def depth(points):
        x, y, _ = (points - grid.centre).T
        return 0.3 * grid.extent[0] - np.hypot(x, y) if wall == "cylinder" else 0.8 * x + 0.6 * y

    def motion(points):
        inside = depth(points) > 0
        shifts = 1.5 * np.sin(np.roll(points, 1, axis=1) / 25 + phases[0])
        shifts[:, 2] += np.where(inside, 7 + 3 * np.sin(points[:, 2] / 30 + phases[1, 0]), -3)
        return shifts

    voxels = grid.to_world(np.indices(shape).reshape(3, -1).T)
    values = (depth(voxels) > 0).reshape(shape).astype(np.float32)
    if guide == "image":
        values = 40 - 850 * values + 300 * (texture(shape, seed) - 0.5) + random.normal(0, 20, shape)
    fixed = grid.to_world(random.uniform(0, np.array(shape) - 1, (count, 3)))
    moving = fixed + motion(fixed) + random.normal(0, noise, fixed.shape)
    near = random.permutation(voxels[np.abs(depth(voxels)) <= 5])[:4000]
    return SimpleNamespace(guide=Image(values, grid), fixed=fixed, moving=moving, near=near, goal=near + motion(near))


def lung_case(root, number):
    """A Learn2Reg LungCT pair, with its points in RAS mm. `near` and `goal` are the expert's landmarks."""
    guide = read_image(root / f"LungCT/masksTr/LungCT_{number:04}_0000.nii.gz")
    fixed, moving, near, goal = (
        guide.grid.to_world(np.loadtxt(root / f"LungCT/{kind}Tr/LungCT_{number:04}_000{side}.csv", delimiter=","))
        for kind in ("keypoints", "landmarks")
        for side in (0, 1)
    )
    return SimpleNamespace(guide=guide, fixed=fixed, moving=moving, near=near, goal=goal)


def field_error(field, case):
    return np.linalg.norm(field.map_points(case.near) - case.goal, axis=1).mean()


def spline_error(case):
    return np.linalg.norm(case.near + spline(case.fixed, case.moving)(case.near) - case.goal, axis=1).mean()


def spoil(case, share, seed=0):
    """The case with some matches 15 to 40 mm off, and their rows."""
    random = np.random.default_rng(seed)
    rows = random.choice(len(case.fixed), max(1, round(share * len(case.fixed))), replace=False)
    directions, moving = random.normal(size=(len(rows), 3)), case.moving.copy()
    moving[rows] += (
        directions / np.linalg.norm(directions, axis=1, keepdims=True) * random.uniform(15, 40, (len(rows), 1))
    )
    return SimpleNamespace(**vars(case) | {"moving": moving}), rows
