"""One byte string per message value.

Identities are stored, so they can't rest on the library's "deterministic" mode, which may change
between its versions and doesn't look inside an `Any`.
"""

from functools import cache, lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, Message

from tunebank import limits
from tunebank.errors import InvalidInput
from tunebank.messages import wire
from tunebank.messages.pool import message_class

ANY = "google.protobuf.Any"
_REMEMBERED_BYTES = 128


def canonical(message: Message, without: frozenset[str] = frozenset()) -> bytes:
    """Fields by number, map entries by key, unknown fields kept.

    Fields named in `without` are left out at every depth.
    """
    descriptor: Any = message.DESCRIPTOR
    return _rewrite(message.SerializePartialToString(), descriptor, without, 0)


def unpack(packed: Any) -> Message | None:
    """The message in an `Any`, or None if its type is unknown or its bytes are not of that type."""
    try:
        message = message_class(packed.type_url).FromString(packed.value)
    except (KeyError, DecodeError):
        return None
    return message if message.IsInitialized() else None


def children(message: Message) -> list[Message]:
    """The messages directly inside it. That of an `Any` is a copy of its content, if known."""
    if message.DESCRIPTOR.full_name == ANY:
        inner = unpack(message)
        return [] if inner is None else [inner]
    found: list[Message] = []
    known = _fields(message.DESCRIPTOR)
    for field, value in message.ListFields():
        if not field.message_type:
            continue
        if known[field.number].is_map:
            found += [child for child in value.values() if isinstance(child, Message)]
        else:
            found += value if field.is_repeated else [value]
    return found


def anys(message: Message) -> list[Any]:
    """The outermost `Any` messages in it."""
    if message.DESCRIPTOR.full_name == ANY:
        return [message]
    return [packed for child in children(message) for packed in anys(child)]


def has_unknown_fields(message: Message) -> bool:
    """Whether JSON would lose a part of it, inside an `Any` too."""
    known = type(message).FromString(message.SerializePartialToString())
    known.DiscardUnknownFields()
    return known.ByteSize() != message.ByteSize() or any(
        has_unknown_fields(inner) for packed in anys(message) for inner in children(packed)
    )


class _Field(NamedTuple):
    name: str
    inner: Descriptor | None
    is_map: bool


_UNKNOWN = _Field("", None, False)


@cache
def _fields(descriptor: Any) -> dict[int, _Field]:
    fields = [(field, field.message_type) for field in descriptor.fields]
    return {
        field.number: _Field(field.name, inner, bool(inner and inner.GetOptions().map_entry))
        for field, inner in fields
    }


def _rewrite(data: bytes, descriptor: Descriptor, without: frozenset[str], depth: int) -> bytes:
    if depth > limits.NESTING:
        raise InvalidInput(f"messages are nested more than {limits.NESTING} deep")
    if descriptor.full_name == ANY:
        packed: Any = message_class(ANY).FromString(data)
        if (inner := unpack(packed)) is not None:
            inner_type: Any = inner.DESCRIPTOR
            packed.value = _rewrite(inner.SerializeToString(), inner_type, without, depth + 1)
        return bytes(packed.SerializeToString())
    fields, parts = _fields(descriptor), []
    for number, kind, start, payload, end in wire.records(data):
        field = fields.get(number, _UNKNOWN)
        if field.name in without:
            continue
        if field.inner and kind == wire.DELIMITED:
            place = _placed if end - payload > _REMEMBERED_BYTES else _remembered
            parts.append(place(number, field, data[payload:end], without, depth + 1))
        else:
            parts.append(((number,), data[start:end]))
    parts.sort(key=itemgetter(0))
    return b"".join([record for _, record in parts])


def _placed(
    number: int, field: _Field, data: bytes, without: frozenset[str], depth: int
) -> tuple[tuple[Any, ...], bytes]:
    """The record of a field that holds a message, after what it sorts by."""
    assert field.inner
    child, order = _rewrite(data, field.inner, without, depth), [number]
    if field.is_map:
        entry: Any = message_class(field.inner.full_name).FromString(child)
        order.append(entry.key)
    return tuple(order), wire.delimited(number, child)


# Small parts, such as knobs and shapes, recur all through a file.
_remembered = lru_cache(maxsize=1 << 13)(_placed)
