"""The figures and the verdict in `metrics.json`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from adawarp_monai.registration.result import Result


def assess(result: "Result") -> dict[str, Any]:
    return {"settings": result.settings.describe()}
