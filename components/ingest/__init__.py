"""ExampleGen: sources, image checks, splits and records."""
