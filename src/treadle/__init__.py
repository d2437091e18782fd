"""treadle: a coding agent and agent runtime."""

__version__ = "0.1.0"
