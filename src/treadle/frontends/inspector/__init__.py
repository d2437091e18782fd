"""A full-screen viewer of runs."""
