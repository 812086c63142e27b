"""Fits heads on frozen embeddings, and finds the backbone, size, view and pooling that do best."""
