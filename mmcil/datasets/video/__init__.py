"""Reading video with PyAV, and telling which files decord cannot be given."""
