"""Registering one pair."""

from os import PathLike
from pathlib import Path

from adawarp_monai.io.atomic import staged_folder
from adawarp_monai.io.fields import write_field
from adawarp_monai.io.images import read_image, write_image
from adawarp_monai.networks.inference import pick_device
from adawarp_monai.zoo.model import Model, load_model


class Result:
    def __init__(self, fixed, moving, field):
        self.fixed, self.moving, self.field = fixed, moving, field

    def save(self, folder, overwrite=False):
        with staged_folder(Path(folder), ("warped.nii.gz", "field.nii.gz"), overwrite) as staging:
            write_image(staging / "warped.nii.gz", self.field.warp(self.moving), self.fixed)
            write_field(staging / "field.nii.gz", self.field, self.fixed)


def register(fixed, moving, model, device=None):
    fixed, moving = read_image(fixed), read_image(moving)
    model = model if isinstance(model, Model) else load_model(model)
    return Result(fixed, moving, model.predict(fixed, moving, pick_device(device)).on(fixed.grid))
