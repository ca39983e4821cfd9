"""`adawarp batch`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, echo

from adawarp_monai.cli import register as shared


def batch(
    pairs: Annotated[
        Path, Argument(metavar="PAIRS", help="A CSV with the columns fixed and moving, or a Learn2Reg JSON.")
    ],
    output: shared.Output,
    split: Annotated[str | None, Option(help="The list in a Learn2Reg JSON. Default: registration_val.")] = None,
    learn2reg: Annotated[bool, Option("--learn2reg", help="Also write fields in Learn2Reg's submission form.")] = False,
    model: shared.Model = None,
    refine: shared.Refine = False,
    initial: shared.Initial = None,
    rigid: shared.Rigid = False,
    affine: shared.Affine = False,
    smoothness: shared.Smoothness = 1.0,
    device: shared.Device = None,
    space: shared.Space = None,
    fill: shared.Fill = None,
    force: shared.Force = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Redo finished cases too.")] = False,
    report: shared.Report = True,
) -> None:
    """Register a list of pairs. A rerun continues where it stopped."""
    options = shared.keywords(locals())
    from adawarp_monai.report.cohort import tally
    from adawarp_monai.workflows.cohort import register_cohort

    rows = register_cohort(**options, log=echo)
    if os.environ.get("RANK", "0") != "0":  # under torchrun, the first process speaks for all
        return
    echo(f"Verdicts: {tally(rows)}. See {output / 'index.html'}")
    errors = [row for row in rows if row["status"] == "error"]
    for row in errors:
        echo(f"Error in {row['name']}: {row['reasons']}", err=True)
    raise Exit(1 if errors else 0)
