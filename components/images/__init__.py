"""Recognises and decodes image files, by one set of rules for training and serving."""
