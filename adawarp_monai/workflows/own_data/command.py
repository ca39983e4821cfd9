"""Running `bundles/custom` in this process."""

from collections.abc import Mapping
from typing import Any

from monai.bundle import ConfigWorkflow

from adawarp_monai.training.weights import find_bundle
from adawarp_monai.workflows.own_data.survey import root_cause


def run_custom(entry: str, overrides: Mapping[str, Any]) -> None:
    """As `monai.bundle run ENTRY` does, but an error arrives as it was raised."""
    try:
        workflow = ConfigWorkflow(str(find_bundle("custom") / "train.json"), run_id=entry, **overrides)
        workflow.initialize()
        workflow.run()
        workflow.finalize()
    except RuntimeError as error:
        if isinstance(cause := root_cause(error), FloatingPointError | ModuleNotFoundError):
            raise ValueError(str(cause)) from cause
        raise cause from cause.__cause__
