"""The features of the tf.Examples that ExampleGen writes. Record files are not compressed."""

TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")

# The Model Garden's names.
ENCODED = "image/encoded"  # An upright 8-bit JPEG or PNG, grey or RGB.
FORMAT = "image/format"
LABEL = "image/class/label"  # The class id. Ids count from 1, as in the Model Garden.
TEXT = "image/class/text"
HEIGHT = "image/height"
WIDTH = "image/width"

ID = "image/id"  # A non-negative int64 that stays with the picture through renames and relabelling.

# Summaries hold no image bytes. They add these, three floats each, of RGB values in 0..255.
PIXEL_MEAN = "pixels/mean"
PIXEL_MEAN_SQUARE = "pixels/mean_square"
