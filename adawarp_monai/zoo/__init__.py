"""Finding and strictly loading bundles."""
