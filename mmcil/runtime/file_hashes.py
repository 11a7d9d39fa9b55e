"""Knows a file by its bytes. It imports no PyTorch, since preparing data needs none."""

import hashlib
from pathlib import Path

_BLOCK_BYTES = 2**20


def sha256_of(*paths: Path) -> str:
    state = hashlib.sha256()
    for path in paths:
        with path.open('rb') as file:
            while block := file.read(_BLOCK_BYTES):
                state.update(block)
    return state.hexdigest()
