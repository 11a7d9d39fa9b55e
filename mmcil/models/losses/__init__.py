"""Losses that take the place of cross-entropy, as a head's ``loss_cls``."""
