"""What a caption's text means: its clean form, and its words."""

import re
import unicodedata
from functools import cache

# METEOR's protocol parts its fields with these.
_BARS = re.compile(r'\|+')
_ACCENTS = re.compile('[\u0300-\u036f]')
_UNUSUAL = re.compile('[^a-zA-Z0-9 ]')


def clean_caption(text: str) -> str:
    """One line, with single spaces and nothing invisible. Scorers count lines."""
    text = _UNUSUAL.sub(lambda match: _visible(match[0]), unicodedata.normalize('NFC', text))
    return ' '.join(_BARS.sub(' ', text).split())


def without_accents(text: str) -> str:
    return unicodedata.normalize('NFC', _ACCENTS.sub('', unicodedata.normalize('NFKD', text)))


def split_words(text: str) -> list[str]:
    """Lower case and no punctuation, but for that within a word such as ``man's`` or ``sci-fi``."""
    text = _UNUSUAL.sub(lambda match: _within_word(match[0]), clean_caption(text).lower())
    words = (word.strip("'-") for word in text.replace('--', ' ').split())
    return [word for word in words if word]


@cache
def _visible(character: str) -> str:
    category = unicodedata.category(character)
    return ' ' if category == 'Cc' else '' if category in ('Cf', 'Cs') else character


@cache
def _within_word(character: str) -> str:
    if character in "'\N{RIGHT SINGLE QUOTATION MARK}":
        return "'"
    is_punctuation = character != '-' and unicodedata.category(character)[0] in 'PS'
    return ' ' if is_punctuation else character
