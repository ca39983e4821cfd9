"""Running a lesion segmenter with MONAI's evaluator: to score it, and to write masks for a folder of photographs."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.data import Dataset
from monai.engines import SupervisedEvaluator
from monai.handlers import from_engine
from monai.inferers import Inferer
from torch import Tensor, nn
from torch.utils.data import DataLoader

from adawarp_monai.datasets.skin import load_lesion
from adawarp_monai.io.atomic import staged_folder
from adawarp_monai.io.errors import UnreadableError
from adawarp_monai.io.photographs import as_picture, list_photographs, mask_names, read_photograph
from adawarp_monai.metrics.cumulative import HD95Handler, LabelDiceHandler
from adawarp_monai.networks.inference import Precision, autocast, pick_device
from adawarp_monai.training.evaluation import TableEvaluator
from adawarp_monai.transforms.photographs import PhotographPreprocessing, mask_from_logits

logger = logging.getLogger(__name__)


class LesionEvaluator(TableEvaluator):
    """Dice, and HD95 in pixels, at the size of each reference mask. A case with an empty mask has no HD95."""

    counted = "photographs"

    def __init__(
        self,
        cases: Sequence[Mapping[str, Any]],
        preprocessing: PhotographPreprocessing,
        network: nn.Module,
        device: str | None = None,
        precision: Precision = "auto",
        half_turn: bool = False,
    ) -> None:
        def load(case: Mapping[str, Any]) -> dict[str, Any]:
            image, mask = load_lesion(case, preprocessing.enough)
            return {"image": preprocessing(image), "label": torch.from_numpy(np.array(mask)[None] // 255)}

        self.rows, masks = [{"case": case["name"]} for case in cases], from_engine(["pred", "label"])
        super().__init__(
            val_data_loader=DataLoader(Dataset(cases, load), batch_size=None),
            key_val_metric={"dice": LabelDiceHandler([1], output_transform=masks)},
            additional_metrics={"hd95_pixels": HD95Handler([1], (1, 1), output_transform=masks)},
            **_engine_settings(network, device, precision, half_turn),
        )


def write_masks(
    dataset_dir: str,
    output_dir: str,
    preprocessing: PhotographPreprocessing,
    network: nn.Module,
    overwrite: bool = False,
    device: str | None = None,
    precision: Precision = "auto",
    half_turn: bool = False,
) -> None:
    """Writes a PNG mask for each photograph in a folder. Unreadable files raise once the other masks are in place."""
    if not str(dataset_dir).strip() or not str(output_dir).strip():
        raise ValueError("dataset_dir and output_dir cannot be empty strings.")
    source, output = (Path(str(folder)).expanduser() for folder in (dataset_dir, output_dir))
    photographs = list_photographs(source)
    if output.exists() and output.samefile(source):
        raise ValueError(f"output_dir {output} holds the photographs, which masks could replace. Choose another.")
    names, faults = mask_names(photographs), list[str]()

    def readable() -> Iterator[dict[str, Any]]:
        for path, name in zip(photographs, names, strict=True):
            try:
                image, size = read_photograph(path, preprocessing.enough)
            except (UnreadableError, FileNotFoundError) as error:
                faults.append(str(error))
            else:
                yield {"image": preprocessing(image), "shape": size[::-1], "name": name}
        if len(faults) == len(names):
            raise ValueError("\n".join([f"No photograph in {source} can be read.", *faults]))

    linked = [str(path) for path in photographs if path.is_symlink()]  # only these can lie in another folder
    with staged_folder(output, names, overwrite, linked) as folder:
        engine = SupervisedEvaluator(
            val_data_loader=readable(), **_engine_settings(network, device, precision, half_turn)
        )

        @engine.on(Events.ITERATION_COMPLETED)
        def save() -> None:
            batch, result = engine.state.batch, engine.state.output
            as_picture(result["pred"][0, 0].numpy()).save(folder / batch["name"], "PNG")  # type: ignore[index, call-overload]

        engine.run()
    logger.info("Wrote %d masks to %s", len(names) - len(faults), output)
    if faults:
        raise ValueError("\n".join([f"{len(faults)} of {len(names)} photographs have no mask.", *faults]))


class _MaskInferer(Inferer):
    """With `half_turn`, it adds the logits of the photograph turned by 180 degrees."""

    def __init__(self, precision: Precision, half_turn: bool) -> None:
        self.precision, self.half_turn = precision, half_turn

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        with autocast(inputs.device, self.precision):
            logits = network(inputs)
            if self.half_turn:
                logits = logits + network(inputs.flip(2, 3)).flip(2, 3)
        return mask_from_logits(logits, kwargs["shape"]).to("cpu", torch.uint8)


def _prepare_photograph(case: Mapping[str, Any], device: torch.device, *_: Any, **__: Any) -> tuple:
    """Photographs go one at a time, so that a mask does not depend on the folder's other files."""
    label = case["label"][None] if "label" in case else None
    return case["image"][None].to(device), label, (), {"shape": case["shape"] if label is None else label.shape[2:]}


def _engine_settings(network: nn.Module, device: str | None, precision: Precision, half_turn: bool) -> dict[str, Any]:
    return {
        "device": pick_device(device),
        "network": network.to(pick_device(device)),
        "prepare_batch": _prepare_photograph,
        "inferer": _MaskInferer(precision, half_turn),
        "decollate": False,
    }
