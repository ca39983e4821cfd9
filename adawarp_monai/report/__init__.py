"""Pictures of a result: as matplotlib figures, and as HTML pages that work offline."""
