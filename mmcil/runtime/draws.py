"""Random numbers that depend on a key alone, never on what was drawn before."""

from hashlib import blake2b

Key = tuple[int | str, ...]


def draw(*key: int | str) -> int:
    """A uniform 64-bit number for ``key``, the same on every machine and in every release."""
    data = '\0'.join(map(str, key)).encode(errors='surrogateescape')
    return int.from_bytes(blake2b(data, digest_size=8).digest(), 'big')
