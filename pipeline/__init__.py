"""What a user runs: the command line, the configuration, the DAG and its engines."""
