"""Annotation readers, data roots, data sets and transforms. Only the last two need PyTorch."""
