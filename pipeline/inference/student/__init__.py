"""Teaches a small network from a published version, for `export --small`."""
