"""Pusher: acts on the gate's verdict, and ends the run."""
