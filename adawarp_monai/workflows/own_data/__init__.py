"""Training on a user's own scans: the parts behind `bundles/custom`."""
