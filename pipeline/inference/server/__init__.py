"""`everlens serve`: an HTTP server that follows the serving folder, and never writes to the root."""
