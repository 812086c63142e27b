"""Compiles the DAG for Kubeflow Pipelines and Vertex AI, and submits it."""
