"""Models, and the protocols that reach them."""
