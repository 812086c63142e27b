"""Transform: the full-pass figures that training and the export use."""
