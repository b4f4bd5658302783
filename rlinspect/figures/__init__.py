"""Pure functions from records to plotly figures, written as plain dicts for speed."""
