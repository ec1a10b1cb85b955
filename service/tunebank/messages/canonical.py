"""One byte string per message value.

Identities are stored, so they can't rest on the library's "deterministic" mode, which may change
between its versions and doesn't look inside an `Any`.
"""

from collections.abc import Collection
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, Message

from tunebank import limits
from tunebank.errors import InvalidInput
from tunebank.messages import wire
from tunebank.messages.pool import message_class

ANY = "google.protobuf.Any"


def canonical(message: Message, without: Collection[str] = ()) -> bytes:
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
    for field, value in message.ListFields():
        if not field.message_type:
            continue
        if field.message_type.GetOptions().map_entry:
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


def _rewrite(data: bytes, descriptor: Descriptor, without: Collection[str], depth: int) -> bytes:
    if depth > limits.NESTING:
        raise InvalidInput(f"messages are nested more than {limits.NESTING} deep")
    if descriptor.full_name == ANY:
        packed: Any = message_class(ANY).FromString(data)
        if (inner := unpack(packed)) is not None:
            inner_type: Any = inner.DESCRIPTOR
            packed.value = _rewrite(inner.SerializeToString(), inner_type, without, depth + 1)
        return bytes(packed.SerializeToString())
    parts: list[tuple[int, tuple[Any, ...], bytes]] = []
    for number, kind, start, payload, end in wire.records(data):
        field = descriptor.fields_by_number.get(number)
        record = data[start:end]
        order: tuple[Any, ...] = ()
        if field and field.name in without:
            continue
        if field and field.message_type and kind == wire.DELIMITED:
            child = _rewrite(data[payload:end], field.message_type, without, depth + 1)
            record = wire.delimited(number, child)
            if field.message_type.GetOptions().map_entry:
                entry: Any = message_class(field.message_type.full_name).FromString(child)
                order = (entry.key,)
        parts.append((number, order, record))
    parts.sort(key=lambda part: part[:2])
    return b"".join(part[2] for part in parts)
