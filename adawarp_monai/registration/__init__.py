"""register() and its stages."""
