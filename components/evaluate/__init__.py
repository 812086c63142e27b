"""Evaluator: scoring, the gate and the report."""
