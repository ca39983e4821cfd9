"""`adawarp apply`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, echo


def apply(
    source: Annotated[Path, Argument(metavar="INPUT", help="An image, RTDOSE, label map, RTSTRUCT or point file.")],
    transforms: Annotated[
        list[Path],
        Option(
            "--transform",
            "-t",
            help="A displacement field or an ITK .tfm, .mat or .h5 file. Repeat it for a chain, listed from the "
            "fixed image to the moving one, as for antsApplyTransforms.",
        ),
    ],
    kind: Annotated[Literal["image", "labels", "points"], Option("--as", help="What INPUT holds.")],
    output: Annotated[Path, Option("--output", "-o", help="The file to write, or a folder for an RTSTRUCT.")],
    reference: Annotated[
        Path | None,
        Option("--reference", "-r", help="The image whose grid the output takes. Default: the first field's grid."),
    ] = None,
    belongs_to: Annotated[
        Literal["fixed", "moving"] | None,
        Option(help="The image that INPUT belongs to. Points need it; otherwise the default is moving."),
    ] = None,
    space: Annotated[
        Literal["voxel", "ras", "lps"] | None, Option(help="The coordinates of points whose file does not say.")
    ] = None,
    image: Annotated[
        Path | None, Option(help="The file of the image that INPUT belongs to, for voxel indices or an RTSTRUCT.")
    ] = None,
    fill: Annotated[float | None, Option(help="The value outside the image. Default: 0, or air for CT.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier output.")] = False,
) -> None:
    """Move an image, labels or points through transforms."""
    from adawarp_monai.workflows.apply import apply_transforms

    apply_transforms(
        source,
        transforms,
        kind,
        output,
        reference=reference,
        belongs_to=belongs_to,
        space=space,
        image=image,
        fill=fill,
        overwrite=overwrite,
    )
    echo(f"Wrote {output}")
