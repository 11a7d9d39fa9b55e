"""Readers of the official annotation files, one module a data set."""
