"""A memory of pixels: its budget, its files, and their replay."""
