"""Which split each new image joins."""
