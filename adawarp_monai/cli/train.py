"""`adawarp train`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from adawarp_monai.cli import register as shared
from adawarp_monai.training.weights import find_bundle, packaged_bundles

_SPECIAL = ("$", "@", "%")  # what a config would evaluate


def train(
    dataset_dir: Annotated[
        Path, Argument(metavar="DATA", help="A CSV of pairs, a folder of scans or a Learn2Reg JSON.")
    ],
    output_dir: shared.Output,
    initial_weights: Annotated[
        str | None,
        Option("--from", metavar="NAME_OR_FOLDER", help="Fine-tune this model. Default: start from nothing."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the data and show the proposals. Write nothing.")] = False,
    epochs: Annotated[int | None, Option(min=1, help="Default: 30.")] = None,
    pairs_per_epoch: Annotated[int | None, Option(min=1, help="Default: 100.")] = None,
    batch_size: Annotated[int | None, Option(min=1, help="Default: 1.")] = None,
    learning_rate: Annotated[float | None, Option(min=0, help="Default: 0.003, or 0.001 with --from.")] = None,
    smoothness: Annotated[float | None, Option(min=0, help="Larger gives smoother fields. Default: 1.")] = None,
    spacing: Annotated[str | None, Option(metavar="MM[,MM,MM]", help="Default: from the data.")] = None,
    crop_size: Annotated[str | None, Option("--crop", metavar="N[,N,N]", help="Default: from the data.")] = None,
    window: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="The intensities to keep, or 'none'. Default: from the data.")
    ] = None,
    alignment: Annotated[
        Literal["affine", "rigid", "visits", "none"] | None, Option(help="The pre-alignment. Default: from the data.")
    ] = None,
    pairing: Annotated[
        Literal["within", "across"] | None, Option(help="Pair a folder's scans within or across subjects.")
    ] = None,
    subject_pattern: Annotated[
        str | None, Option(metavar="REGEX", help="Finds the subject in each scan's path, as in '^(.+?)_visit'.")
    ] = None,
    validation_share: Annotated[float | None, Option(help="The share of subjects held out. Default: 0.2.")] = None,
    labels: Annotated[bool, Option("--labels/--no-labels", help="Use the label maps that are there.")] = True,
    skip_bad: Annotated[bool, Option("--skip-bad", help="List bad cases, and go on without them.")] = False,
    cache_dir: Annotated[Path | None, Option(metavar="DIR", help="For prepared scans. Default: cache/ in -o.")] = None,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also log to TensorBoard.")] = False,
    seed: Annotated[int | None, Option(min=0, help="Default: 0.")] = None,
    num_workers: Annotated[int | None, Option(min=0, help="Processes that load samples. Default: 0.")] = None,
    device: shared.Device = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Train or fine-tune a model on your own scans. A rerun continues where it stopped."""
    given = {key: value for key, value in locals().items() if value is not None and key != "dry_run"}
    overrides = {key: str(value.absolute()) if isinstance(value, Path) else value for key, value in given.items()}
    if initial_weights is not None and initial_weights not in packaged_bundles():
        overrides["initial_weights"] = str(find_bundle(initial_weights).absolute())
    if special := [value for value in overrides.values() if str(value).startswith(_SPECIAL)]:
        raise BadParameter(f"A value cannot start with any of {' '.join(_SPECIAL)}, as {special[0]!r} does.")
    from adawarp_monai.workflows.own_data.command import run_custom

    run_custom("proposal" if dry_run else "training", overrides)
