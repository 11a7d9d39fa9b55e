"""Decodes videos in a process of their own, since a damaged one can crash or hang the decoder."""

import hashlib
import multiprocessing
import os
import signal
from collections.abc import Iterator, Sequence
from io import BytesIO
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import NamedTuple

from mmcil.errors import UserError
from mmcil.runtime.video_files import require_whole_video

# For opening a video, and again for each frame.
_PATIENCE_SECONDS = 60


class Finding(NamedTuple):
    path: Path
    fault: str | None = None  # A sentence that names the file.
    sha256: str | None = None


def probe(paths: Sequence[Path], workers: int) -> Iterator[Finding]:
    """One finding for each path, as they come."""
    waiting, busy = list(reversed(paths)), dict[Connection, _Decoder]()
    idle = [_Decoder() for _ in paths[:workers]]
    try:
        while waiting or busy:
            while idle and waiting:
                decoder = idle.pop()
                busy[decoder.begin(waiting.pop())] = decoder
            for pipe in [one for one in busy if one in wait(busy)]:
                idle.append(busy.pop(pipe))
                yield idle[-1].finish()
    finally:
        for decoder in (*idle, *busy.values()):
            decoder.close()


class _Decoder:
    """A process that takes one video after another, and is replaced when it dies."""

    def __init__(self) -> None:
        self._start()

    def begin(self, path: Path) -> Connection:
        self._path = path
        self._pipe.send(path)
        return self._pipe

    def finish(self) -> Finding:
        try:
            return self._pipe.recv()
        except EOFError:
            self._process.join()
            verb = 'hangs' if self._process.exitcode == -signal.SIGALRM else 'crashes'
            self.close()
            self._start()
            return Finding(self._path, f'{self._path} {verb} the decoder.')

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _start(self) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        fork = multiprocessing.get_context('fork')
        self._process = fork.Process(target=_serve, args=[theirs, self._pipe], daemon=True)
        self._process.start()
        theirs.close()


def _serve(pipe: Connection, parents_end: Connection) -> None:
    # Or it would outlive a killed parent.
    parents_end.close()
    # FFmpeg's complaints name no file.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    while True:
        finding = _examine(pipe.recv())
        signal.alarm(0)
        pipe.send(finding)


def _examine(path: Path) -> Finding:
    try:
        require_whole_video(str(path))
        content = path.read_bytes()
    except UserError as error:
        return Finding(path, str(error))
    except OSError as error:
        return Finding(path, f'{path} cannot be read: {error.strerror}.')
    try:
        _decode(content)
    except Exception:  # Decoders raise many types, whose words help no user.
        return Finding(path, f'{path} does not decode. It is damaged, or in a codec such as AV1.')
    return Finding(path, sha256=hashlib.sha256(content).hexdigest())


def _decode(content: bytes) -> None:
    """Every frame, opened as MMAction2 opens it."""
    from decord import VideoReader

    signal.alarm(_PATIENCE_SECONDS)
    reader = VideoReader(BytesIO(content), num_threads=1)
    for _ in range(max(len(reader), 1)):
        signal.alarm(_PATIENCE_SECONDS)
        if reader.next().shape[-1] != 3:
            raise ValueError('decord pads some narrow frames, and then cannot batch them.')
