"""The memory's files: records back to back, with no header. The checkpoint lists them."""

import hashlib
import mmap
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mmcil.errors import UserError
from mmcil.runtime.ranks import on_main_rank


@dataclass(frozen=True, slots=True)
class Record:
    """Where one exemplar lies, and how to read it."""

    key: str  # The video that it was made from.
    label: int
    shard: str
    offset: int
    size: int
    codec: str
    shape: tuple[int, ...]  # [frames, height, width, channels]
    clip_length: int  # The frames that it stands for.
    sha256: str
    source_size: int = 0  # Tells its video from another of that name.


class ShardWriter:
    """Appends exemplars to the open file of the shard called ``name``."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file = file
        self._name = name

    def write(self, key: str, label: int, frames: np.ndarray, clip_length: int) -> Record:
        payload = frames.tobytes()
        offset = self._file.tell()
        self._file.write(payload)
        return Record(
            key=key,
            label=label,
            shard=self._name,
            offset=offset,
            size=len(payload),
            codec='raw',
            shape=frames.shape,
            clip_length=clip_length,
            sha256=hashlib.sha256(payload).hexdigest(),
        )


def read_frames(folder: Path, record: Record) -> np.ndarray:
    """The record's uint8 frames. Its bytes are checked on every read."""
    if record.codec != 'raw':
        raise UserError(f'The memory uses an unknown codec, {record.codec!r}. Upgrade mmcil.')
    if Path(record.shard).name != record.shard:
        raise UserError(f'The checkpoint names a memory file outside {folder}: {record.shard!r}.')
    path = folder / record.shard
    try:
        status = path.stat()
        mapped = _map(path, (status.st_ino, status.st_mtime_ns)) if status.st_size else b''
    except OSError as error:
        raise UserError(
            f'Cannot read {path}: {error.strerror}. A run needs its whole memory folder.'
        ) from error
    payload = mapped[record.offset : min(record.offset + record.size, status.st_size)]
    if hashlib.sha256(payload).hexdigest() != record.sha256:
        raise UserError(f'{path} is damaged at the exemplar of {record.key}. Restore it.')
    return np.frombuffer(bytearray(payload), dtype=np.uint8).reshape(record.shape)


def remove_unlisted_shards(folder: Path, records: Iterable[Record]) -> None:
    """Those that have shrunk into others, those of idle ranks, and those of a killed attempt."""
    listed = {record.shard for record in records}

    def remove() -> None:
        for path in folder.glob('*task_*_rank_*.bin*'):
            if path.name not in listed:
                path.unlink()

    # A deleted file keeps its room on the disk for as long as it is mapped.
    _map.cache_clear()
    on_main_rank(remove)


@lru_cache(maxsize=256)
def _map(path: Path, version: tuple[int, int]) -> mmap.mmap:
    """Mapped, so that ranks and loader workers share one copy. A replaced file maps anew."""
    with path.open('rb') as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
