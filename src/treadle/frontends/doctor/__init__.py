"""Checks of the install, and of the model."""
