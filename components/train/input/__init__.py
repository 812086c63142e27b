"""The dataset builder: from records to batches, on tf.data."""
