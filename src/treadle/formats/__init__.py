"""Sessions as files, and files as sessions. Every format is a view of a list of events."""
