"""ExampleGen: decodes what is new, assigns splits and writes records."""
