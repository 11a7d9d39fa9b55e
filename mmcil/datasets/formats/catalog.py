"""Classes and labelled videos, whichever files they were read from."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from mmcil.datasets.formats.text_files import Line


class Video(NamedTuple):
    path: str  # Below the video folder, with forward slashes.
    label: int


class Clip(NamedTuple):
    id: str  # Names its features, and its caption in COCO's result format.
    captions: list[str]


class LabelledVideo(NamedTuple):
    """A video as a folder or a table gives it, before classes are numbered and a split is made."""

    path: str
    class_name: str
    split: str | None
    group: str | None = None  # Videos of one group stay on one side of a drawn split.


@dataclass(frozen=True)
class LabelledSet:
    videos: list[LabelledVideo]
    notes: list[str]


class CaptionedVideo(NamedTuple):
    """A clip as its annotations give it, before its file is found."""

    id: str
    label: int
    captions: list[str]
    source: str  # The video that it was cut from.
    split: str | None
    alias: str | None = None  # Another name that its file may have.
    path: str | None = None  # Its file, where the annotations' reader has found it.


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


def distinct(entries: Iterable[tuple[Line, str]]) -> list[str]:
    """The names that lines give, which must not repeat."""
    first: dict[str, Line] = {}
    for line, name in entries:
        if first.setdefault(name, line) is not line:
            raise line.error(f'{name!r} is already on line {first[name].number}. Remove one.')
    return list(first)
