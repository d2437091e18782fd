"""Settings: their schema, their layers, and the keys and templates that they name."""
