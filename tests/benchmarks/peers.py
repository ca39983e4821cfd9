"""Other people's methods, at the settings that suit them best."""

import contextlib
import io
import tempfile

import numpy as np
import SimpleITK as sitk
import torch
import torch.nn.functional as F
from monai.networks.nets import VoxelMorph, VoxelMorphUNet

from adawarp_monai.io.fields import read_field

PROTOCOL_SPACING = (1.8, 1.8, 10.0)

sitk.ProcessObject.SetGlobalWarningDisplay(False)  # it warns of every ACDC header


def demons(fixed, moving):
    """Tuned Demons on two SimpleITK stacks. Returns ITK's field, with one slice of padding on each side."""
    fixed, moving = (sitk.ConstantPad(image, (0, 0, 1), (0, 0, 1)) for image in (fixed, moving))
    field = None
    for shrink, iterations in ((4, 50), (2, 50), (1, 20)):
        small = [sitk.BinShrink(image, (shrink, shrink, 1)) for image in (fixed, moving)]
        method = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        method.SetNumberOfIterations(iterations)
        method.SetStandardDeviations((1, 1, 0.5))
        field = method.Execute(*small, *([] if field is None else [sitk.Resample(field, small[0])]))
    return field


def demons_from_files(fixed_path, moving_path):
    """On the protocol's central crop, where it stays."""
    fixed, moving = (sitk.ReadImage(str(path), sitk.sitkFloat32) for path in (fixed_path, moving_path))
    return demons(*(protocol_crop(image, fixed) for image in (fixed, moving)))


def protocol_crop(image, fixed):
    size = np.array([128, 128, max(1, round(fixed.GetDepth() * fixed.GetSpacing()[2] / 10))])
    start = (np.array(fixed.GetSize()) - 1) / 2 - (size - 1) / 2 * PROTOCOL_SPACING / fixed.GetSpacing()
    origin = fixed.TransformContinuousIndexToPhysicalPoint(start.tolist())
    crop = sitk.Resample(
        image, size.tolist(), sitk.Transform(), sitk.sitkLinear, origin, PROTOCOL_SPACING, fixed.GetDirection()
    )
    return sitk.RescaleIntensity(crop, 0, 1)


def ants_syn(fixed_path, moving_path, folder, **settings):
    """The paths of ANTs' transforms, in the order that it applies them."""
    import ants

    images = (ants.image_read(str(path)) for path in (fixed_path, moving_path))
    return ants.registration(*images, outprefix=f"{folder}/", **{"type_of_transform": "SyN"} | settings)[
        "fwdtransforms"
    ]


def convex_adam(fixed, moving):
    """Tuned ConvexAdam on two arrays; a field in voxels."""
    from convexAdam.convex_adam_MIND import convex_adam_pt

    with contextlib.redirect_stdout(io.StringIO()), torch.enable_grad():
        field = convex_adam_pt(fixed, moving, grid_sp=3, disp_hw=5, mind_d=1, lambda_weight=0.75)
    return torch.from_numpy(field).float().movedim(-1, 0)[None]


class DemonsNetwork(torch.nn.Module):
    """A classical method in a network's place, so that the bundle's evaluator scores it."""

    def forward(self, pair):
        moving, fixed = (sitk.GetImageFromArray(image.numpy().T) for image in pair[0].cpu())
        for image in (moving, fixed):
            image.SetSpacing(PROTOCOL_SPACING)
        return self.solve(fixed, moving).to(pair.device)

    def solve(self, fixed, moving):
        return torch.from_numpy(sitk.GetArrayFromImage(demons(fixed, moving))[1:-1] / PROTOCOL_SPACING).permute(
            3, 2, 1, 0
        )[None]


class AntsNetwork(DemonsNetwork):
    def solve(self, fixed, moving):
        with tempfile.TemporaryDirectory() as folder:
            for name, image in (("fixed", fixed), ("moving", moving)):
                sitk.WriteImage(sitk.ConstantPad(image, (0, 0, 3), (0, 0, 3)), f"{folder}/{name}.nii")
            paths = ants_syn(
                f"{folder}/fixed.nii",
                f"{folder}/moving.nii",
                folder,
                type_of_transform="SyNOnly",
                initial_transform="Identity",
            )
            return read_field(paths[0]).tensor[..., 3:-3]


class VoxelMorphNetwork(torch.nn.Module):
    """MONAI's VoxelMorph with its default widths. Its U-Net needs every side to be a multiple of 8."""

    def __init__(self, fastest=False):
        super().__init__()
        backbone = VoxelMorphUNet(3, 2, 32, (16, 32, 32, 32, 32, 32), (16, 16))
        # Its fastest form integrates at half resolution.
        self.model = VoxelMorph(backbone, half_res=fastest)

    def forward(self, pair):
        shape = pair.shape[2:]
        padded = F.pad(pair, [side for n in reversed(shape) for side in (0, -n % 8)])
        return self.model(padded[:, :1], padded[:, 1:])[1][(..., *map(slice, shape))]
