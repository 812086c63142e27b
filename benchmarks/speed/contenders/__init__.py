"""What is timed. Each module is a program of its own. Those named `torch_*` need the peers' environment."""
