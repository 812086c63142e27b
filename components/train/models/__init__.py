"""The networks, in plain Keras 3. Each maps normalised channels-last images to float32 logits."""
