"""A file's video stream, whose packets are known by their place in it.

Timestamps are missing, repeated or made up in many files, so none is believed. Each packet is
stamped with its ordinal instead, which the decoder hands on to the picture that it makes of it.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import BinaryIO, NamedTuple

import av

from mmcil.errors import UserError
from mmcil.runtime.stalls import note_progress

# Twice an 8K frame.
MAX_PIXELS = 2**26
# A playlist would otherwise have FFmpeg open the files and addresses that it lists.
_OPTIONS = dict(protocol_whitelist='none')


class KeyPacket(NamedTuple):
    """Where decoding can start."""

    ordinal: int
    time: int  # What the container is asked to seek to.
    position: int  # In bytes. With the two below, it tells the packet from any other.
    size: int
    pts: int | None


class VideoStream:
    """Demuxes and decodes ``file``, which must be able to seek. Messages call it ``name``."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file = file
        self.name = name
        self._open()

    def close(self) -> None:
        self.container.close()

    def packets(self, start: KeyPacket | None = None) -> Iterator[tuple[int, av.Packet]]:
        """With their ordinals, in the file's order. A call ends the use of earlier ones."""
        if start is not None and (found := self._seek(start)) is not None:
            return enumerate(found, start.ordinal)
        if not self._is_unread:
            self.close()
            self._open()
        return islice(enumerate(self._demux()), start and start.ordinal, None)

    def pictures(self, start: KeyPacket | None = None) -> Iterator[av.VideoFrame]:
        """In the order in which they are shown. A picture's ``pts`` is its packet's ordinal."""
        packets = self.packets(start)
        decoder, has_begun, failure = self.video.codec_context, False, None
        for ordinal, packet in packets:
            if failure is not None:
                raise failure
            packet.pts = packet.dts = ordinal
            try:
                pictures = decoder.decode(packet)
            except av.InvalidDataError as error:
                # A recording may begin without its references, and end within its last packet.
                failure, pictures = error if has_begun else None, []
            has_begun = has_begun or bool(pictures)
            yield from pictures
        yield from decoder.decode(None)

    def _open(self) -> None:
        self._file.seek(0)
        self.container = av.open(
            self._file, 'r', container_options=_OPTIONS, metadata_errors='replace'
        )
        self._is_unread = True
        best = self.container.streams.best('video')
        # FFmpeg would also show a song's cover, and type out a text file.
        if (
            not isinstance(best, av.VideoStream)
            or best.disposition & av.stream.Disposition.attached_pic
            or self.container.format.name == 'tty'
        ):
            raise UserError(f'{self.name} has no video in it.')
        if best.codec_context is None:
            raise UserError(f'{self.name} is in a codec that FFmpeg does not know.')
        if best.width * best.height > MAX_PIXELS:
            raise UserError(f'{self.name} is over the limit of {MAX_PIXELS:,} pixels a frame.')
        # Loaders have a process for each core, and a thread would not survive their fork.
        best.codec_context.thread_count = 1
        self.video = best

    def _demux(self) -> Iterator[av.Packet]:
        self._is_unread = False
        for packet in self.container.demux(self.video):
            note_progress()
            if packet.size:
                yield packet

    def _seek(self, key: KeyPacket) -> Iterator[av.Packet] | None:
        """The packets from ``key`` on. None if the container cannot seek, or lands too late."""
        self._is_unread = False
        with suppress(av.FFmpegError):
            self.container.seek(key.time, stream=self.video)
            for packet in (packets := self._demux()):
                if (packet.pos, packet.size, packet.pts) == (key.position, key.size, key.pts):
                    return chain([packet], packets)
                if (packet.pos or 0) > key.position:
                    break
        return None
