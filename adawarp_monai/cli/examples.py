"""`adawarp examples`."""

from adawarp_monai.cli import register as shared


def examples(output: shared.Output, overwrite: shared.Overwrite = False) -> None:
    """Write small generated scans, to try the other commands on."""
    from adawarp_monai.workflows.examples import write_examples

    write_examples(output, overwrite)
    shared.echo_written(output, report=False)
