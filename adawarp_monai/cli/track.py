"""`adawarp track`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from adawarp_monai.cli.register import Device, Force, Model, Output, Overwrite, Report, echo_verdict, echo_written


def track(
    cine: Annotated[Path, Argument(metavar="CINE", help="A 4D NIfTI, or a DICOM cine as a folder or one file.")],
    output: Output,
    reference: Annotated[
        int, Option(metavar="FRAME", help="The frame that the labels belong to, counted from 1 in trigger order.")
    ] = 1,
    labels: Annotated[Path | None, Option(help="The reference frame's label map.")] = None,
    label_names: Annotated[
        str | None,
        Option(metavar="NAMES", help="As in LV=3,RV=1,myocardium=2. Ejection fraction and strain need them."),
    ] = None,
    series: Annotated[str | None, Option(help="The stack to take from a DICOM folder that holds several.")] = None,
    model: Model = "acdc_supervised",
    device: Device = None,
    force: Force = False,
    overwrite: Overwrite = False,
    report: Report = True,
) -> None:
    """Track a heartbeat: fields, volumes, ejection fraction and strain."""
    options = dict(locals())
    from adawarp_monai.workflows import cine as workflow

    metrics = workflow.track(**options).metrics
    echo(f"Tracked {metrics['frames']} frames from frame {reference}; checked frame {metrics['assessed_frame']}.")
    echo_verdict(metrics["verdict"])
    for ventricle, figures in metrics["function"].items():
        full, empty, stroke, fraction = ("undefined" if n is None else f"{n:.1f}" for n in figures.values())
        echo(
            f"{ventricle}: {full} mL at end-diastole (frame {metrics['end_diastolic_frame']}), "
            f"{empty} mL at end-systole (frame {metrics['end_systolic_frame']}), "
            f"stroke volume {stroke} mL, ejection fraction {fraction}%."
        )
    for direction, peak in metrics["peak_strain"].items():
        echo(f"Peak {direction} strain: {peak:+.1%}.")
    for note in metrics["notes"]:
        echo(note)
    echo_written(output, report)
