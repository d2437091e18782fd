"""The public `Agent`, and the one place where settings become a model, tools and an environment."""
