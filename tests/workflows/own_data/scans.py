"""Small generated data sets on disk."""

import numpy as np
import PIL.Image
import torch
from scipy import ndimage

from adawarp_monai.ops.sampling import warp
from tests.helpers import save_nifti, smooth_field, texture


def anatomy(shape, seed, values=(7, 70_000)):
    """An image in [0, 1] and its labels. `seed` is a subject, and the subject's visit moves it."""
    subject, visit = seed
    pattern = texture(shape, subject, 3)
    labels = np.select([pattern > 0.62, pattern < 0.38], values)
    image = ndimage.gaussian_filter(0.5 + 0.3 * (pattern > 0.62) - 0.3 * (pattern < 0.38), 0.6) + 0.1 * pattern
    field = smooth_field(shape, 4.0 * bool(visit), 100 * subject + visit, 7)
    both = torch.from_numpy(np.stack([image, labels])).float()[:, None]
    return warp(both[:1], field)[0, 0].numpy(), warp(both[1:], field, "nearest")[0, 0].numpy().astype(np.int32)


def save_picture(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(np.asarray(values).astype(np.uint8)).save(path)
    return path


def pictures(folder, subjects=6, side=48):
    """Two visits of each subject, as PNG."""
    for subject in range(subjects):
        for visit in range(2):
            save_picture(folder / f"p{subject}_{visit}.png", 255 * anatomy((side, side), (subject, visit))[0])
    return folder


def volumes(folder, subjects=4, visits=2, shape=(24, 24, 20), spacing=(4, 4, 4), unlabelled=(), scale=(1000, 0)):
    """In the BIDS manner, with label maps beside the images."""
    affine = np.diag([*spacing, 1.0])
    folder.mkdir(exist_ok=True)
    for subject in range(subjects):
        for visit in range(visits):
            image, labels = anatomy(shape, (subject, visit) if visits > 1 else (0, subject + 1))
            save_nifti(folder / f"sub-{subject}_ses-{visit}.nii", image * scale[0] + scale[1], affine)
            if subject not in unlabelled:
                save_nifti(folder / f"sub-{subject}_ses-{visit}_seg.nii", labels, affine)
    return folder
