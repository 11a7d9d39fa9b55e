"""A regular package, or the `tests` that model-index installs would be imported in its place."""
