"""Registering every frame of a cine to one of them, both ways."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.transform import Transform
from adawarp_monai.networks.inference import pick_device
from adawarp_monai.networks.nets.adacost import AdaCostNet
from adawarp_monai.zoo.model import load_model


class FrameFields(NamedTuple):
    """`to_reference` has the frame fixed and the reference moving; `from_reference` is the other way round."""

    to_reference: Transform
    from_reference: Transform


def track_frames(
    frames: Sequence[Image], reference: int, model: Any, device: str | torch.device | None = None, force: bool = False
) -> list[FrameFields]:
    """The fields that `register` gives for each pair, but with every frame encoded once. `reference` counts from 0."""
    model, device = load_model(model), pick_device(device)
    if not isinstance(model.network, AdaCostNet):
        raise ValueError(f"Tracking needs an AdaCostNet, and the model in {model.root} is not one.")
    if not force:
        model.check_scope(frames[reference])
    steps, grid, tracked = model.preprocessing, model.preprocessing.working_grid(frames[reference].grid), []
    with model.running_on(device) as network:

        def encode(frame: Image) -> Any:
            return network.encode(model.to_input(steps.prepare(steps.reduce(frame), grid), grid).to(device))

        anchor = encode(frames[reference])
        for index, frame in enumerate(frames):
            fields: list[Field | None] = [None, None]
            if index != reference:
                own, shape = encode(frame), grid.shape[: model.spatial_dims]
                fields = [model.to_field(network.decode(*pair, shape), grid) for pair in ((anchor, own), (own, anchor))]
            tracked.append(FrameFields(*(Transform(np.eye(4), field) for field in fields)))
    return tracked
