"""Reads each kind of source into one listing of labelled files. Plan and ExampleGen both use it."""
