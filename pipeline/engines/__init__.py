"""Where the DAG runs: locally, on Kubeflow Pipelines or on Vertex AI."""
