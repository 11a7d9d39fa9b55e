"""Word vectors from a GloVe text file."""

from collections.abc import Collection
from pathlib import Path

import torch
from torch import Tensor

from mmcil.errors import UserError


def read_glove(path: Path, words: Collection[str], width: int) -> dict[str, Tensor]:
    """The vectors of those ``words`` that the file has. Its first vector is always checked.

    The file may be many GB, so it is streamed, and only wanted lines are parsed.
    """
    wanted = set(words)
    vectors: dict[str, Tensor] = {}
    is_first = True
    try:
        with path.expanduser().open(encoding='utf-8-sig') as file:
            for number, line in enumerate(file, start=1):
                word, *rest = line.split(maxsplit=1) or ['']
                # word2vec and fastText start with their numbers of words and of columns.
                if not word or (
                    is_first and word.isdecimal() and ''.join(rest).strip().isdecimal()
                ):
                    continue
                if is_first or word in wanted:
                    vector = _parse(''.join(rest), width, f'{path}, line {number}')
                    if vector is not None and word in wanted:
                        vectors[word] = vector
                        wanted.remove(word)
                is_first = False
                if not wanted:
                    break
    except OSError as error:
        raise UserError(
            f'Cannot read the word vectors in {path}: {error.strerror}. '
            'Put a GloVe text file there, or set `model.glove=None` for random ones.'
        ) from error
    except UnicodeDecodeError as error:
        raise UserError(f'{path} is not UTF-8 text. Unpack it, or save it as UTF-8.') from error
    if is_first:
        raise UserError(f'{path} holds no word vectors.')
    return vectors


def _parse(text: str, width: int, where: str) -> Tensor | None:
    """None for the few entries of glove.840B that are several words, such as ``at name@x.com``."""
    fields = text.split()
    if len(fields) > width and not _is_number(fields[0]):
        return None
    if len(fields) != width:
        raise UserError(
            f'{where}: a word and {len(fields)} numbers, but `model.embed_dim` is {width}. '
            'Change it, or use the file of that width.'
        )
    if not all(map(_is_number, fields)):
        raise UserError(f'{where}: expected a word, and then numbers such as -0.25.')
    return torch.tensor(list(map(float, fields)))


def _is_number(text: str) -> bool:
    try:
        return abs(float(text)) < 1e30
    except ValueError:
        return False
