"""Classes and labelled videos, whichever files they were read from."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from mmcil.datasets.text_files import Line


class Video(NamedTuple):
    path: str  # Below the video folder, with forward slashes.
    label: int


class Clip(NamedTuple):
    id: str  # Names its features, and its caption in COCO's result format.
    captions: list[str]


class CaptionedVideo(NamedTuple):
    """A clip as its annotations give it, before its file is found."""

    id: str
    label: int
    captions: list[str]
    source: str  # The video that it was cut from.
    split: str | None
    alias: str | None = None  # Another name that its file may have.


@dataclass(frozen=True)
class CaptionSet:
    classes: list[str]
    videos: list[CaptionedVideo]
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Catalog:
    classes: list[str]
    train: list[Video]
    test: list[Video]
    val: list[Video] = field(default_factory=list)
    clips: dict[str, Clip] = field(default_factory=dict)  # By path. Only for captioning.

    @property
    def splits(self) -> dict[str, list[Video]]:
        return dict(train=self.train, val=self.val, test=self.test)


def clean_path(text: str) -> str:
    """A listed path as it would be written on Linux."""
    return text.replace('\\', '/').removeprefix('./')


def class_names_of(lines: Iterable[Line]) -> list[str]:
    """A name a line. An accented name is one class, however its file system spelled it."""
    return distinct((line, unicodedata.normalize('NFC', line.text)) for line in lines)


def distinct(entries: Iterable[tuple[Line, str]]) -> list[str]:
    """The names that lines give, which must not repeat."""
    first: dict[str, Line] = {}
    for line, name in entries:
        if first.setdefault(name, line) is not line:
            raise line.error(f'{name!r} is already on line {first[name].number}. Remove one.')
    return list(first)
