"""Weekly runs through the real command line, with accidents on the way."""
