"""The serving folder, its versions and their history. Only `publishing` writes."""
