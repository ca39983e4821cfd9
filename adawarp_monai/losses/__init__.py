"""Registration losses."""
