"""The analyses behind the method: receptive fields, spectra, and how well coarse structures hold a field."""
