"""`everlens check`: ingest and the data check in this process, with a page that shows the data."""
