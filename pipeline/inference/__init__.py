"""Puts a published model to work."""
