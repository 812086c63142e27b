"""`suggest`, `review` and `predict --explain` against random choice, cleanlab and published masks."""
