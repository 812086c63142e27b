"""Google Cloud's API clients and machine types."""
