"""The runner, the loop over tasks, and the files of a run. Start at ``loop.py``."""
