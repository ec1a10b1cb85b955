"""The live winners as entries, for exports, snapshots and diffs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import sqlalchemy as sa

from tunebank.rules.model import Entry
from tunebank.rules.rulings import forbidding
from tunebank.rules.targets import Target, may_match
from tunebank.store import cases, schema
from tunebank.store.cases import unpack_bars, unpack_pick
from tunebank.store.database import Transaction
from tunebank.store.rulebook import rulebook
from tunebank.store.sql import Prepared, among

_c, _o, _usage = schema.cases.c, schema.operations.c, schema.usage.c
_BARRED = Prepared(sa.select(_c.operation, _c.target, _c.bars).where(_c.bars.is_not(None)))
_TEXTS = Prepared(sa.select(_o.id, _o.text).where(among(_o.id, "ids")))
_HAS_WINNER = sa.and_(_c.pick.is_not(None), sa.not_(_c.unpooled))

Batches = Iterator[list[Entry]]
"""Entries in the order of their `case`. No operation spans two lists."""


class Selection(msgspec.Struct, frozen=True, omit_defaults=True):
    target: dict[str, str] = {}
    workload: str | None = None
    """Selects what this workload uploaded, and what was uploaded with none."""
    kind: str | None = None


def live(tx: Transaction, selection: Selection, operations: set[str] | None = None) -> Batches:
    conditions: list[Any] = [_HAS_WINNER]
    target: Any = _c.target
    if operations is not None:
        conditions.append(among(_c.operation, operations))
        target += 0  # keeps the planners from the index on targets
    if selection.target:
        conditions.append(among(target, tx.catalog.matching(tx, selection.target)))
    if selection.kind:
        conditions.append(_c.kind == selection.kind)
    if selection.workload is not None:
        used = sa.select(_usage.case_number).where(among(_usage.workload, {selection.workload, ""}))
        conditions.append(_c.number.in_(used))
    statement = sa.select(_c.operation, _c.config, _c.target, _c.kind, _c.pick).where(*conditions)
    guard, held = Guard(tx), []
    for rows in tx.stream(statement.order_by(_c.operation, _c.config, _c.target)):
        held += [
            Entry(name, config, target, kind, unpack_pick(pick))
            for name, config, target, kind, pick in rows
        ]
        cut = len(held)
        while cut and held[cut - 1].operation == held[-1].operation:
            cut -= 1
        if cut:
            yield guard.mark(held[:cut])
            held = held[cut:]
    if held:
        yield guard.mark(held)


def narrowed(tx: Transaction, batches: Batches, selection: Selection) -> Batches:
    """Frozen entries by target and kind, which are frozen with them."""
    if not selection.target and not selection.kind:
        return batches
    targets, kinds = tx.catalog.matching(tx, selection.target), selection.kind
    return ([e for e in b if e.target in targets and kinds in (None, e.kind)] for b in batches)


def texts(tx: Transaction, operations: list[str]) -> dict[str, str]:
    return dict(tx.rows(_TEXTS, ids=operations))


def key_formats(tx: Transaction, target: int) -> set[str]:
    """The formats that a target's winners came in, judged by its first few."""
    statement = sa.select(_c.pick).where(_c.target == target, _HAS_WINNER).limit(20)
    return {format for pick in tx.column(statement) for format, _ in unpack_pick(pick).keys}


def pairs(
    before: Iterable[list[Entry]], after: Iterable[list[Entry]]
) -> Iterator[tuple[Entry | None, Entry | None]]:
    """The entries of both, matched by case."""
    left, right = ((entry for batch in side for entry in batch) for side in (before, after))
    old, new = next(left, None), next(right, None)
    while old or new:
        if old == new:  # nearly all are, and this is the quickest way to tell
            yield old, new
            old, new = next(left, None), next(right, None)
            continue
        take_old = old is not None and (new is None or old.case <= new.case)
        take_new = new is not None and (old is None or new.case <= old.case)
        yield old if take_old else None, new if take_new else None
        old = next(left, None) if take_old else old
        new = next(right, None) if take_new else new


class Guard:
    """Marks each entry with the other targets that its algorithm is withdrawn on.

    A compiler may take an entry that was tuned under other versions, so a format needs to know.
    """

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._forbidden = rulebook(tx).forbidden
        # By operation: a target, and its withdrawn families, or None if all are in doubt.
        self._barred: dict[str, list[tuple[Target, set[int] | None]]] = defaultdict(list)
        rows = [(name, target, unpack_bars(bars)) for name, target, bars in tx.rows(_BARRED)]
        targets = tx.catalog.targets(tx, (row[1] for row in rows))
        algorithms = tx.catalog.algorithms(tx, (key for row in rows for key in row[2].withdrawn))
        for name, target, bars in rows:
            families = {algorithms[key].family for key in bars.withdrawn}
            self._barred[name].append((targets[target], None if bars.suspect else families))

    def mark(self, entries: list[Entry]) -> list[Entry]:
        tx, barred = self._tx, self._barred
        if not barred and not self._forbidden:
            return entries
        picked = {entry.pick.algorithm for entry in entries}
        algorithms = tx.catalog.algorithms(tx, picked)
        ruled = {key for key in picked if algorithms[key].is_of(self._forbidden)}
        exposed = [
            e
            for e in entries
            if (e.pick.algorithm in ruled or e.operation in barred) and e.pick.keys
        ]
        if not exposed:
            return entries
        rulings_on = cases.rulings_on(tx, (entry.operation for entry in exposed))
        targets = tx.catalog.targets(tx, (entry.target for entry in exposed))
        for entry in exposed:
            target, algorithm = targets[entry.target], algorithms[entry.pick.algorithm]
            found = [
                other.parts()
                for other, families in barred.get(entry.operation, ())
                if families is None or algorithm.family in families
            ]
            if about := rulings_on(entry.operation):
                about = [r for r in about if r.kind != "clear" or r.holds_on(target)]
                found += [
                    {name: value for name, value in ruling.target.items() if value}
                    for ruling in forbidding(about, algorithm)
                ]
            if found:
                device = Target(target.device, target.compute_capability)
                distinct = {tuple(sorted(p.items())) for p in found if may_match(device, p)}
                entry.barred_on = [dict(parts) for parts in sorted(distinct)]
        return entries
