"""Puts a published model to work: predictions, evaluations, a server, and files for other runtimes."""
