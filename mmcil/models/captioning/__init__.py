"""The SGN captioner, one file a stage. Start at ``sgn.py``."""
