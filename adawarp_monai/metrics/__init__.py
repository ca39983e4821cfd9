"""Registration metrics, as functions, MONAI metrics and handlers."""
