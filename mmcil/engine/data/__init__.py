"""The videos of a run, and the loaders and caches that serve them."""
