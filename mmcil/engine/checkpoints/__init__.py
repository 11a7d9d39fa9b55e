"""Checkpoints: their format, what is believed of them, and how a run goes on from one."""
