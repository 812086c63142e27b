"""Both error rates of the check on new labels."""
