"""Cron expressions, and schedules for this machine."""
