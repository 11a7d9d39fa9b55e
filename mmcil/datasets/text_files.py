"""The one place where users' text files are opened."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmcil.errors import UserError

# Ten times Something-Something's train.json, the largest annotation file that we read.
MAX_BYTES = 256 * 2**20


@dataclass(frozen=True, slots=True)
class Line:
    """A line that is not blank, without the white space around it."""

    path: Path
    number: int
    text: str

    def error(self, cause: str) -> UserError:
        return UserError(f'{self.path}, line {self.number}: {cause}')

    def split_label(self, expected: str) -> tuple[str, int]:
        """The text before the last field, which may hold spaces, and that field's number."""
        fields = self.text.rsplit(maxsplit=1)
        if len(fields) != 2 or not is_label(fields[1]):
            raise self.error(f'expected {expected}, found {self.text[:200]!r}.')
        return fields[0], int(fields[1])


def is_label(text: str) -> bool:
    return text.isdecimal() and len(text) < 10


def read_lines(path: Path) -> list[Line]:
    texts = (text.strip() for text in _read_text(path).split('\n'))
    lines = [Line(path, number, text) for number, text in enumerate(texts, start=1) if text]
    if not lines:
        raise UserError(f'{path} is empty.')
    return lines


def read_json(path: Path) -> Any:
    try:
        return json.loads(_read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f'{path}, line {error.lineno}: not valid JSON ({error.msg}).') from error
    except (RecursionError, ValueError) as error:
        raise UserError(f'{path} is not valid JSON ({error}).') from error


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f'{path} is over the {MAX_BYTES >> 20} MiB limit for annotation files.')
        return path.read_text(encoding='utf-8-sig')
    except OSError as error:
        raise UserError(f'Cannot read {path}: {error.strerror}.') from error
    except UnicodeDecodeError as error:
        raise UserError(f'{path} is not UTF-8 text. Save it as UTF-8.') from error
