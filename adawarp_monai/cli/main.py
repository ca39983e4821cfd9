"""The list of commands, and the one place where errors become messages."""

import warnings
from typing import Any

import typer
from typer.core import TyperGroup

from adawarp_monai.cli.apply import apply
from adawarp_monai.cli.batch import batch
from adawarp_monai.cli.densify import densify
from adawarp_monai.cli.examples import examples
from adawarp_monai.cli.models import models, pack
from adawarp_monai.cli.register import register
from adawarp_monai.cli.track import track
from adawarp_monai.cli.train import train


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    typer.echo(f"Warning: {message}", err=True)


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except (ValueError, OSError, MemoryError) as error:
            typer.echo(f"Error: {str(error) or 'There is not enough memory.'}", err=True)
            raise typer.Exit(1) from error


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)
app.command()(register)
app.command()(apply)
app.command()(densify)
app.command()(track)
app.command()(batch)
app.command()(train)
app.command()(models)
app.command()(pack)
app.command()(examples)


@app.callback()
def main() -> None:
    """Register medical images, and apply the result to images, labels and points."""
