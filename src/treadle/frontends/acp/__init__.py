"""The Agent Client Protocol, by which editors drive treadle."""
