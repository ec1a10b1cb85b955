"""Stores uploads, and brings the winners up to date in the same transaction."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import astuple, replace

from tunebank.errors import Conflict
from tunebank.rules import evidence
from tunebank.rules.evidence import Origin
from tunebank.rules.model import NAMED, Operation, Trial, Upload
from tunebank.store import cases, catalog, receipts, rulebook, schema, withdrawals
from tunebank.store.cases import Case, Docket
from tunebank.store.database import Store, Transaction
from tunebank.store.receipts import Receipt, UploadRow
from tunebank.store.sql import Prepared, Row, among, batches, now, pack

_TRIALS_AT_ONCE = 5_000
_DESCRIPTION = ("kind", "summary", "shape", "convolution", "origin", "text")
_u, _o, _c = schema.uploads.c, schema.operations.c, schema.cases.c
_EARLIER = Prepared(sa.select(schema.uploads).where(among(_u.identity, "identities")))
_OPERATIONS = Prepared(sa.select(_o.id, _o.number, _o.kind, _o.origin).where(among(_o.id, "ids")))
# The sum keeps the planners from the index on targets, which would read all of a target's cases.
_CASES = Prepared(
    sa.select(schema.cases).where(among(_c.operation, "ids"), among(_c.target + 0, "targets"))
)


class _Arrival(NamedTuple):
    upload: Upload
    row: UploadRow
    by: Origin


def add(store: Store, uploads: Sequence[Upload]) -> list[Receipt | Conflict]:
    """Stores them in order, in one commit. One that came before adds nothing."""
    counted = [receipts.count(upload) for upload in uploads]
    with store.write() as tx:
        earlier = _earlier(tx, uploads)
        arrivals, trial, time = [], tx.state.trials, now()
        for upload, receipt in zip(uploads, counted, strict=True):
            if upload.identity not in earlier:
                receipt.upload = tx.state.uploads = tx.state.uploads + 1
                labels = (upload.source, upload.workload, upload.job, upload.name, upload.token)
                span = (trial + 1, trial := trial + len(upload.trials))
                row = earlier[upload.identity] = UploadRow(
                    receipt.upload, upload.identity, upload.content, time, *labels, False, *span,
                    receipt,
                )  # fmt: skip
                by = evidence.origin(row.id, upload.source, upload.job, upload.workload)
                arrivals.append(_Arrival(upload, row, by))
        _store(tx, arrivals)
        # Also for a repeat: a job that picks a withdrawn algorithm again writes the same dump.
        for receipt, used in zip(counted, withdrawals.used(tx, uploads), strict=True):
            receipt.withdrawn = used
    return [
        receipt if receipt.upload else _repeat(upload, receipt, earlier[upload.identity])
        for upload, receipt in zip(uploads, counted, strict=True)
    ]


def rehearse(store: Store, upload: Upload) -> Receipt | Conflict:
    """The receipt that `add` would give, less what it would do to the winners."""
    receipt = replace(receipts.count(upload), dry_run=True)
    with store.read() as tx:
        earlier = _earlier(tx, [upload]).get(upload.identity)
        (receipt.withdrawn,) = withdrawals.used(tx, [upload])
    return _repeat(upload, receipt, earlier) if earlier else receipt


def _earlier(tx: Transaction, uploads: Sequence[Upload]) -> dict[str, UploadRow]:
    rows = tx.rows(_EARLIER, identities=[upload.identity for upload in uploads])
    return {row.identity: row for row in map(UploadRow.of, rows)}


def _repeat(upload: Upload, receipt: Receipt, first: UploadRow) -> Receipt | Conflict:
    if upload.content != first.content:
        return Conflict(
            f"this Idempotency-Key was used for upload {first.id}, which had another body or "
            "other parameters: use a new key"
        )
    return replace(receipt, upload=first.id, duplicate=True, retracted=bool(first.retracted))


def _store(tx: Transaction, arrivals: list[_Arrival]) -> None:
    targets = {t for a in arrivals if a.upload.trials for t in a.row.receipt.targets}
    catalog.save(tx, targets, [arrival.upload for arrival in arrivals])
    for arrival in arrivals:
        if made := withdrawals.rulings(arrival.upload, arrival.row):
            rulebook.add(tx, made)
            touched = cases.in_scopes(tx, {ruling.scope for ruling in made}, None)
            arrival.row.receipt.winners_changed += cases.judge_again(tx, touched)
    work = ((arrival, trial) for arrival in arrivals for trial in arrival.upload.trials)
    for batch in batches(work, _TRIALS_AT_ONCE):
        _store_trials(tx, batch)
    rows = [(*astuple(arrival.row)[:-1], pack(arrival.row.receipt)) for arrival in arrivals]
    tx.insert(schema.uploads, rows)


def _store_trials(tx: Transaction, work: list[tuple[_Arrival, Trial]]) -> None:
    state = tx.state
    named, described = _best_described(trial.operation for _, trial in work)
    kinds, existing, redescribed = _store_operations(tx, described)
    targets = {target: target.id for target in {trial.target for _, trial in work}}
    ids = [*existing, *named]
    rows = tx.rows(_CASES, ids=ids, targets=list(targets.values())) if ids else []
    stored = {row[1:4]: row for row in rows}
    # A bare name adds nothing to an operation that has a case.
    kinds |= {row[1]: row[4] for row in rows if row[1] in named}
    kinds |= _store_operations(tx, {name: o for name, o in named.items() if name not in kinds})[0]
    first_new = state.cases + 1
    opened: dict[tuple[str, str, int], Case] = {}
    placed = []
    for arrival, trial in work:
        name = trial.operation.id
        key = (name, arrival.upload.config, targets[trial.target])
        if (case := opened.get(key)) is None:
            if key in stored:
                case = Case.of(stored[key])
            else:
                state.cases += 1
                case = Case(state.cases, *key, kinds[name], trial.operation.unpooled)
            opened[key] = case
        placed.append((arrival, trial, case))

    docket = Docket(tx, list(opened.values()), new=range(first_new, state.cases + 1))
    trials: list[Row] = []
    usage: set[Row] = set()
    for _, group in groupby(placed, lambda item: item[0].row.id):
        own = list(group)
        upload, row, by = own[0][0]
        docket.algorithms.update(upload.algorithms)
        for _, trial, case in own:
            case.evidence.add(by, trial.measurements, trial.key)
            state.trials += 1
            trials.append(
                (state.trials, case.number, row.id, pack((trial.key, trial.measurements)))
            )
        touched = {case.number: case for _, _, case in own}
        usage.update((by.workload, number) for number in touched)
        row.receipt.winners_changed += sum(map(docket.judge, touched.values()))
    docket.save()
    tx.insert(schema.trials, trials)
    if tx.insert(schema.usage, sorted(usage), keep=True):
        state.picks_changed()
    if redescribed:
        cases.redescribe(tx, {name: kinds[name] for name in redescribed})


def _best_described(
    operations: Iterable[Operation],
) -> tuple[dict[str, Operation], dict[str, Operation]]:
    """Those that came with a name alone, and the others."""
    best: dict[str, Operation] = {}
    for operation in operations:
        if best.setdefault(operation.id, operation).origin < operation.origin:
            best[operation.id] = operation
    return {name: best.pop(name) for name, o in [*best.items()] if o.origin == NAMED}, best


def _store_operations(
    tx: Transaction, operations: dict[str, Operation]
) -> tuple[dict[str, str], list[str], list[str]]:
    """The kind of each, those that were there already, and those that are now better described."""
    rows = tx.rows(_OPERATIONS, ids=list(operations)) if operations else []
    stored = {row[0]: row[1:] for row in rows}
    state, kinds, new, better = tx.state, {}, [], []
    for name, o in operations.items():
        number, kinds[name], origin = stored.get(name) or (0, o.kind, -1)
        if o.origin > origin:
            kinds[name] = o.kind
            rest = (name, o.kind, o.summary, o.shape, o.convolution, o.origin, o.unpooled, o.text)
            if number:
                better.append((number, *rest))
            else:
                state.operations += 1
                new.append((state.operations, *rest))
    tx.insert(schema.operations, new)
    tx.insert(schema.operations, better, replace=_DESCRIPTION)
    return kinds, list(stored), [row[1] for row in better]
