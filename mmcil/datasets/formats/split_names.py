"""How people spell the three splits, in folders, cells and file names."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from mmcil.datasets.formats.catalog import CaptionedVideo, LabelledVideo

Entry = TypeVar('Entry', CaptionedVideo, LabelledVideo)

SPELLINGS = 'train, training, val, valid, validate, validation, dev, eval, test or testing'
_SPLIT = (
    '(?P<train>train(?:ing)?)|(?P<val>val(?:id|idate|idation)?|dev|eval(?:uation)?)'
    '|(?P<test>test(?:ing)?)'
)
# As in `videos_train`, `TestSet` and Kinetics' `val_256`.
_FILLER = r'(?:set|split|data(?:set)?|videos?|clips?)'
_WHOLE = re.compile(rf'(?:{_FILLER}[-_ ]?)?(?:{_SPLIT})(?:[-_ ]?{_FILLER}|[-_ ]\d{{3}}p?)?')
_WITHIN = re.compile(rf'(?<![a-z])(?:{_SPLIT})(?![a-z])')


def split_named(name: str) -> str | None:
    """``train``, ``val`` or ``test``, if the whole of a folder's name or a cell means one."""
    match = _WHOLE.fullmatch(name.strip().lower())
    return match.lastgroup if match else None


def with_test_split(entries: Sequence[Entry]) -> tuple[list[Entry], list[str]]:
    """Many data sets publish no test labels, and are scored on their validation videos."""
    splits = {entry.split for entry in entries}
    if 'val' not in splits or 'test' in splits:
        return list(entries), []
    renamed = [one._replace(split='test') if one.split == 'val' else one for one in entries]
    return renamed, ['There is no test split, so the validation videos serve as one.']


def split_of_file(path: Path) -> str | None:
    """The one split that a file's name has among its words."""
    named = {match.lastgroup for match in _WITHIN.finditer(path.stem.lower())}
    return named.pop() if len(named) == 1 else None
