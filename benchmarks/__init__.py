"""Measurements and drills. They are not part of the installed package."""
