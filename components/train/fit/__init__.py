"""The training loop and its parts. All of it runs in the training job."""
