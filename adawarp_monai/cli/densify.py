"""`adawarp densify`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from adawarp_monai.cli import register as shared


def densify(
    guide: Annotated[Path, Argument(metavar="GUIDE", help="The fixed image, or a mask or label map of it.")],
    fixed_points: Annotated[Path, Argument(metavar="FIXED_POINTS", help="Keypoints in the fixed image.")],
    moving_points: Annotated[Path, Argument(metavar="MOVING_POINTS", help="Their partners, in the same order.")],
    output: shared.Output,
    space: shared.Space = None,
    moving: Annotated[
        Path | None, Option(help="The moving image, if MOVING_POINTS are voxel indices on a grid unlike GUIDE's.")
    ] = None,
    smoothness: shared.Smoothness = 1.0,
    sliding: Annotated[
        bool | None,
        Option("--sliding/--no-sliding", help="Let the field jump at GUIDE's edges. Default: if the keypoints do."),
    ] = None,
    device: shared.Device = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Make a dense field from matched keypoints. No training is needed."""
    options = dict(locals())
    from adawarp_monai.workflows.densify import densify_files

    metrics = densify_files(**options)
    shared.echo_keypoints(metrics["keypoints"])
    if metrics["keypoints"]["sliding"]:
        echo("The field slides along the guide's edges.")
    if metrics["folded_share"]:
        echo(f"The field folds in {100 * metrics['folded_share']:.3g}% of the voxels.")
    shared.echo_written(output, report=False)
