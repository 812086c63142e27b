"""The record files under `store/`, and the index that lets a run reuse them."""
