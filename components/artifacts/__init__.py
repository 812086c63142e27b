"""What passes between stages, each with its reader and writer."""
