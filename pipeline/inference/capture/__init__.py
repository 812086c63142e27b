"""A bounded sample of what a server saw. `serve --capture` writes it, and labelling reads it."""
