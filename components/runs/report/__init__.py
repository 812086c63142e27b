"""A run's HTML report. The Pusher writes it, since it states what was published."""
