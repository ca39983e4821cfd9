"""Data sets, each as MONAI data lists."""
