"""Immutable sets of winners, named by their content."""

import zlib
from collections.abc import Container, Iterable
from hashlib import sha256
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from tunebank.errors import Conflict, NotFound, brief
from tunebank.rules.ids import digest
from tunebank.rules.model import Entry
from tunebank.store import schema
from tunebank.store.database import Transaction
from tunebank.store.picks import Batches
from tunebank.store.sql import Prepared, among, batches, now, pack

_OPERATIONS_PER_CHUNK = 128
_CHUNKS_AT_ONCE = 16
_s = schema.snapshots.c
_CHUNKS = Prepared(sa.select(schema.chunks).where(among(schema.chunks.c.id, "ids")))
_unpack_entries = msgspec.msgpack.Decoder(list[Entry]).decode
unpack_chunk_ids = msgspec.msgpack.Decoder(list[str]).decode


class Snapshot(NamedTuple):
    id: str
    time: int
    entries: int
    temporary: bool


COLUMNS = (_s.id, _s.time, _s.entries, _s.temporary)


class Frozen(NamedTuple):
    """A snapshot that is not yet stored."""

    id: str
    entries: int
    chunks: dict[str, bytes]


def freeze(source: Iterable[list[Entry]]) -> Frozen:
    """Chunks end where an operation's name says so. A change thus alters its own chunk alone."""
    chunks: dict[str, bytes] = {}
    held: list[Entry] = []
    count = 0

    def close() -> None:
        if held:
            data = pack(held)
            chunks[digest(data)] = zlib.compress(data, 1)
            held.clear()

    for batch in source:
        count += len(batch)
        for entry in batch:
            name = entry.operation
            if (
                held
                and name != held[-1].operation
                and not zlib.crc32(name.encode()) % _OPERATIONS_PER_CHUNK
            ):
                close()
            held.append(entry)
    close()
    return Frozen(sha256("".join(chunks).encode()).hexdigest(), count, chunks)


def save(tx: Transaction, frozen: Frozen, temporary: bool) -> None:
    for batch in batches(frozen.chunks.items(), 500):
        tx.insert(schema.chunks, batch, keep=True)
    row = (frozen.id, now(), frozen.entries, temporary, pack(list(frozen.chunks)))
    tx.insert(schema.snapshots, [row], keep=True, replace=() if temporary else ("temporary",))


def get(tx: Transaction, name: str) -> Snapshot:
    """By its id, or by a start of it that is no other's."""
    rows = tx.rows(sa.select(*COLUMNS).where(_s.id >= name, _s.id < name + "g").limit(2))
    if not rows:
        raise NotFound(f"there is no snapshot {brief(name)!r}")
    if len(rows) > 1:
        raise Conflict(f"several snapshots start with {name!r}: give more of the id")
    return Snapshot(*rows[0])


def entries(tx: Transaction, snapshot: str, without_chunks: Container[str] = ()) -> Batches:
    wanted = (key for key in chunk_ids(tx, snapshot) if key not in without_chunks)
    for ids in batches(wanted, _CHUNKS_AT_ONCE):
        chunks: dict[str, bytes] = dict(tx.rows(_CHUNKS, ids=ids))
        yield [e for key in ids for e in _unpack_entries(zlib.decompress(chunks[key]))]


def page(
    tx: Transaction, snapshot: str, cursor: tuple[int, int], limit: int
) -> tuple[list[Entry], str]:
    """`cursor` is a chunk and a place in it. Gives the entries and the next cursor."""
    found: list[Entry] = []
    first, skip = cursor
    for index, key in enumerate(chunk_ids(tx, snapshot)[first:], first):
        if len(found) == limit:
            return found, f"{index}.0"
        chunk = _unpack_entries(zlib.decompress(tx.rows(_CHUNKS, ids=[key])[0][1]))
        end = skip + limit - len(found)
        found += chunk[skip:end]
        if end < len(chunk):
            return found, f"{index}.{end}"
        skip = 0
    return found, ""


def chunk_ids(tx: Transaction, snapshot: str) -> list[str]:
    if not (found := tx.column(sa.select(_s.chunks).where(_s.id == snapshot))):
        raise NotFound(f"there is no snapshot {snapshot}")
    return unpack_chunk_ids(found[0])
