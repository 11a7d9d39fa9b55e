"""A trained model on videos that have no label."""
