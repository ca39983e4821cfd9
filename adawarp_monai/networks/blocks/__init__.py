"""Modules for use in any network."""
