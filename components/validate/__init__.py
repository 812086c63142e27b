"""DataCheck: compares the data with the last accepted data."""
