"""`adawarp register`, and the options that other commands share with it."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option, echo

Output = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write.")]
Model = Annotated[
    str | None, Option(metavar="NAME_OR_FOLDER", help="A trained model: a shipped bundle, or a training run's folder.")
]
Refine = Annotated[bool, Option("--refine", help="Follow the model by gradient refinement.")]
Initial = Annotated[
    str | None,
    Option(metavar="FILE", help="An ITK transform to start from, or 'none' for scans that are already aligned."),
]
Rigid = Annotated[bool, Option("--rigid", help="Stop after rigid alignment.")]
Affine = Annotated[bool, Option("--affine", help="Stop after affine alignment.")]
Smoothness = Annotated[float, Option(help="Scales the regularisation; larger is smoother.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: a GPU when there is one.")]
Space = Annotated[
    Literal["voxel", "ras", "lps"] | None, Option(help="The coordinates of points whose file does not say.")
]
Fill = Annotated[float | None, Option(help="The value outside the moving image. Default: 0, or air for CT.")]
Force = Annotated[bool, Option("--force", help="Use the model on input unlike what it was trained for.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result.")]
Report = Annotated[bool, Option("--report/--no-report", help="Write report.html.")]


def register(
    fixed: Annotated[Path, Argument(metavar="FIXED", help="The image that stays still: a file or a DICOM folder.")],
    moving: Annotated[Path, Argument(metavar="MOVING", help="The image to warp onto it.")],
    output: Output,
    model: Model = None,
    refine: Refine = False,
    fixed_mask: Annotated[Path | None, Option(help="Only its non-zero voxels drive the optimisation.")] = None,
    moving_mask: Annotated[Path | None, Option(help="Likewise, for the moving image.")] = None,
    initial: Initial = None,
    rigid: Rigid = False,
    affine: Affine = False,
    smoothness: Smoothness = 1.0,
    device: Device = None,
    fixed_labels: Annotated[Path | None, Option(help="A label map or RTSTRUCT, to score against.")] = None,
    moving_labels: Annotated[Path | None, Option(help="A label map or RTSTRUCT, to move.")] = None,
    fixed_points: Annotated[Path | None, Option(help="Landmarks, to move and to score.")] = None,
    moving_points: Annotated[Path | None, Option(help="Their partners, in the same order.")] = None,
    fixed_keypoints: Annotated[Path | None, Option(help="Matched points that drive the registration.")] = None,
    moving_keypoints: Annotated[Path | None, Option(help="Their partners, in the same order.")] = None,
    space: Space = None,
    fill: Fill = None,
    force: Force = False,
    overwrite: Overwrite = False,
    report: Report = True,
) -> None:
    """Register two scans. Without --model, no training is needed."""
    options = keywords(locals())
    from adawarp_monai.workflows.pair import register_files

    metrics = register_files(**options).metrics
    echo_verdict(metrics["verdict"])
    if metrics["keypoints"]:
        echo_keypoints(metrics["keypoints"])
    echo_written(output, report)


def keywords(arguments: dict[str, Any]) -> dict[str, Any]:
    """A command's arguments as Python's, which differ only in naming the kind of transform."""
    options = dict(arguments)
    kinds = [kind for kind in ("rigid", "affine") if options.pop(kind)]
    if len(kinds) > 1:
        raise BadParameter("Give --rigid or --affine, not both.")
    return options | {"transform": kinds[0] if kinds else "deformable"}


def echo_verdict(verdict: dict[str, Any]) -> None:
    echo("\n  ".join([verdict["headline"], *verdict["reasons"]]))


def echo_keypoints(figures: dict[str, Any]) -> None:
    before, after, wrong = figures["mean_mm_before"], figures["mean_mm_after"], figures["wrong_matches"]
    echo(f"Mean error at the {figures['count']} keypoints went from {before:.2f} to {after:.2f} mm.")
    if wrong:
        echo(f"Taken for wrong matches: points {', '.join(map(str, wrong[:10]))}{', ...' * (len(wrong) > 10)}.")


def echo_written(output: Path, report: bool) -> None:
    echo(f"Wrote {output}; see {output / 'report.html'}" if report else f"Wrote {output}")
