"""TFX components for keeping an image classifier fresh. They work in any TFX pipeline."""
