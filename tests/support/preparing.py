"""Files for ``prepare``, which decodes nothing, and its result by name."""

import re


def write_files(folder, names):
    """Each holds its own name, so that none is a copy of another."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    return folder


def expand(pattern):
    """As a shell expands ``{a,b}/c``. Patterns are parted by ``|``."""
    if '|' in pattern:
        return [name for part in pattern.split('|') for name in expand(part)]
    if (match := re.search(r'\{(.*?)\}', pattern)) is None:
        return [pattern]
    before, after = pattern[: match.start()], pattern[match.end() :]
    return [name for choice in match[1].split(',') for name in expand(before + choice + after)]


def placed(catalog):
    """Each path's class and split."""
    return {
        path: (catalog.classes[label], split)
        for split, videos in catalog.splits.items()
        for path, label in videos
    }
