"""The rules that a candidate must pass. They read only per-image results."""
