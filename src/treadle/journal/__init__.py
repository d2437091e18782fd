"""Sessions and their events, in SQLite."""
