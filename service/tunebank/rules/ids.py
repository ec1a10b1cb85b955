"""Ids derived from content. They are stored, so their derivation never changes."""

import re
from hashlib import blake2b

from tunebank.errors import InvalidInput, brief


def content_id(data: bytes) -> int:
    """64 bits, signed as both databases want them."""
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)


def digest(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()


def show_id(number: int) -> str:
    return number.to_bytes(8, signed=True).hex()


def parse_id(text: str, noun: str) -> int:
    if not re.fullmatch(r"[0-9a-f]{16}", text):
        raise InvalidInput(f"{noun} {brief(text)!r} is not an id, which has 16 hex digits")
    return int.from_bytes(bytes.fromhex(text), signed=True)
