"""`adawarp models` and `adawarp pack`."""

from typing import Annotated

from typer import Argument, Option, echo

from adawarp_monai.cli.register import Output, Overwrite
from adawarp_monai.training.weights import find_bundle, packaged_bundles
from adawarp_monai.zoo.catalogue import config_folder, describe

_BUNDLE = Argument(metavar="NAME_OR_FOLDER", help="A shipped bundle, or a downloaded bundle's or a run's folder.")


def models(
    model: Annotated[str | None, _BUNDLE] = None,
    configs: Annotated[bool, Option("--configs", help="Print only the folder that holds train.json.")] = False,
) -> None:
    """List the shipped models, or one model, with anatomy, figures and terms."""
    roots = list(packaged_bundles().values()) if model is None else [find_bundle(model)]
    if configs:
        echo("\n".join(str(config_folder(root).absolute()) for root in roots))
    else:
        echo("\n\n".join(describe(root) for root in roots))


def pack(
    model: Annotated[str, _BUNDLE],
    output: Output,
    name: Annotated[str | None, Option(help="NAME in adawarp_NAME. Default: the folder's.")] = None,
    url: Annotated[str | None, Option(help="The web folder that will hold the zip, for model_info.json.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as a zip in the form of MONAI's model zoo, with its checksums."""
    from adawarp_monai.zoo import packing

    echo(f"Wrote {packing.pack(model, output, name, url, overwrite)}")
