"""`everlens label`: a page on loopback, in which a person labels picks and checks doubtful labels."""
