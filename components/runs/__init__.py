"""What a run leaves behind: its outcome, its report and its webhook call, and cleaning up."""
