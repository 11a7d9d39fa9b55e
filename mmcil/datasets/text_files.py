"""The one place where users' text files are opened."""

import csv
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import StringIO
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

    def split_label(self, expected: str, delimiter: str | None = None) -> tuple[str, int]:
        """The text before the last field, which may hold spaces, and that field's number."""
        fields = [field.strip() for field in self.text.rsplit(delimiter, maxsplit=1)]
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


def read_table(path: Path, columns: Sequence[str]) -> Iterator[tuple[Line, dict[str, str]]]:
    """A CSV file's rows, by lower-case column name. Its first line must name ``columns``."""
    text = _read_text(path)
    # Spreadsheets write semicolons where the decimal mark is a comma.
    delimiter = max(',;\t', key=text.lstrip().partition('\n')[0].count)
    reader = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    header: list[str] = []
    line = Line(path, 1, '')
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and not header:
                header = [cell.lower() for cell in cells]
                if absent := [name for name in columns if header.count(name.lower()) != 1]:
                    raise line.error(f'expected a header with one column {", ".join(absent)}.')
            elif any(cells):
                if len(cells) < len(header) or any(cells[len(header) :]):
                    raise line.error(
                        f'{len(cells)} fields under a header of {len(header)}. '
                        f'Put quotes around text that holds {delimiter!r} or a line break.'
                    )
                yield line, dict(zip(header, cells, strict=False))
            line = Line(path, reader.line_num + 1, '')
    except csv.Error as error:
        raise line.error(f'{error}. Look for a quote that is not closed.') from error
    if not header:
        raise UserError(f'{path} is empty.')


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
