"""Trainer: the dataset builder, the models, the loop and the export."""
