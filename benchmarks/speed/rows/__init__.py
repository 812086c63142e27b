"""The comparisons, in groups that share their set-up."""
