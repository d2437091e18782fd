"""Performs what `decide` asks for, and records what happens. It is handed its parts."""
