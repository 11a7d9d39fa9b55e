"""Public video-language encoders, which a run refers to and does not copy."""
