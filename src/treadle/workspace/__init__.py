"""The user's working tree: what it tells the model, and checkpoints of it."""
