"""Plan: what a run is to do, if anything."""
