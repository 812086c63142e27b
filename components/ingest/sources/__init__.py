"""The kinds of source, each turned into the rows of one listing."""
