"""Pusher: the serving folder and its history."""
