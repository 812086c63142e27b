"""Gathers what the report and TFMA's viewers show."""
