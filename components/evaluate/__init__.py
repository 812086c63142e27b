"""Evaluator: scores the candidate beside its baselines, and applies the gate."""
