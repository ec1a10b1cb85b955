"""Stores uploads, and brings the winners up to date in the same transaction."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import astuple, replace

from tunebank.errors import Conflict
from tunebank.rules import evidence
from tunebank.rules.evidence import Evidence, Origin
from tunebank.rules.model import Operation, Trial, Upload
from tunebank.rules.rulings import scope
from tunebank.rules.targets import Target, same_stack
from tunebank.store import cases, catalog, receipts, rulebook, schema
from tunebank.store.cases import Case, Docket
from tunebank.store.database import Store, Transaction
from tunebank.store.receipts import Receipt, UploadRow, Withdrawn
from tunebank.store.rulebook import RulingRow
from tunebank.store.sql import Prepared, Row, among, batches, now, pack

_TRIALS_AT_ONCE = 5_000
_u, _o, _c = schema.uploads.c, schema.operations.c, schema.cases.c
_EARLIER = Prepared(sa.select(schema.uploads).where(among(_u.identity, "identities")))
_OPERATIONS = Prepared(sa.select(_o.id, _o.number, _o.kind, _o.origin).where(among(_o.id, "ids")))
# The sum keeps the planners from the index on targets, which would read all of a target's cases.
_CASES = Prepared(
    sa.select(schema.cases).where(
        among(_c.operation, "ids"), among(_c.target + 0, "targets") | _c.bars.is_not(None)
    )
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
    return [
        receipt if receipt.upload else _repeat(upload, earlier[upload.identity])
        for upload, receipt in zip(uploads, counted, strict=True)
    ]


def rehearse(store: Store, upload: Upload) -> Receipt | Conflict:
    """The receipt that `add` would give, less what it would do to the winners."""
    with store.read() as tx:
        earlier = _earlier(tx, [upload]).get(upload.identity)
    receipt = _repeat(upload, earlier) if earlier else receipts.count(upload)
    return receipt if isinstance(receipt, Conflict) else replace(receipt, dry_run=True)


def _earlier(tx: Transaction, uploads: Sequence[Upload]) -> dict[str, UploadRow]:
    rows = tx.rows(_EARLIER, identities=[upload.identity for upload in uploads])
    return {row.identity: row for row in map(UploadRow.of, rows)}


def _repeat(upload: Upload, first: UploadRow) -> Receipt | Conflict:
    if upload.content != first.content:
        return Conflict(
            f"this Idempotency-Key was used for upload {first.id}, which had another body or "
            "other parameters: use a new key"
        )
    return replace(
        first.receipt, duplicate=True, winners_changed=0, retracted=bool(first.retracted)
    )


def _store(tx: Transaction, arrivals: list[_Arrival]) -> None:
    targets = {t for a in arrivals if a.upload.trials for t in a.row.receipt.targets}
    catalog.save(tx, targets, [arrival.upload for arrival in arrivals])
    for arrival in arrivals:
        if made := _rulings(arrival):
            rulebook.add(tx, made)
            touched = cases.in_scopes(tx, {ruling.scope for ruling in made}, None)
            arrival.row.receipt.winners_changed += cases.judge_again(tx, touched)
    work = ((arrival, trial) for arrival in arrivals for trial in arrival.upload.trials)
    for batch in batches(work, _TRIALS_AT_ONCE):
        _store_trials(tx, batch)
    rows = [(*astuple(arrival.row)[:-1], pack(arrival.row.receipt)) for arrival in arrivals]
    tx.insert(schema.uploads, rows)


def _rulings(arrival: _Arrival) -> list[RulingRow]:
    """A denylist's bans, and what the wrong answers of unpooled logs withhold from look-alikes."""
    upload, row, _ = arrival
    if not upload.denials and not (row.receipt.unpooled and row.receipt.wrong_answers):
        return []
    found: dict[tuple[str, str, Target, int | None, bytes], None] = dict.fromkeys(
        ("ban", scope("convolution", d.convolution), d.target, d.algorithm.id, d.envelope)
        for d in upload.denials
    )
    for trial in upload.trials:
        if trial.operation.unpooled and trial.operation.shape:
            wrong = [
                m.algorithm for m in trial.measurements if m.failure and m.failure.wrong_answer
            ]
            for key in [*wrong, *[None] * evidence.doubts_reference(trial.measurements)]:
                found["withhold", scope("shape", trial.operation.shape), trial.target, key, b""] = (
                    None
                )
    return [
        RulingRow(
            id=0,
            kind="ban" if kind == "ban" else "withhold",
            scope=where,
            target=target.parts(),
            algorithm=key,
            family=None if key is None else upload.algorithms[key].family,
            after_upload=row.id,
            upload=row.id,
            envelope=envelope,
            who=upload.token or upload.source,
            time=row.time,
            reason="denylist" if kind == "ban" else "wrong answer in an unpooled log",
        )
        for kind, where, target, key, envelope in found
    ]


def _store_trials(tx: Transaction, work: list[tuple[_Arrival, Trial]]) -> None:
    state = tx.state
    kinds, existing, redescribed = _store_operations(tx, (trial.operation for _, trial in work))
    targets = {trial.target: 0 for _, trial in work}
    targets = {target: target.id for target in targets}
    rows = tx.rows(_CASES, ids=existing, targets=list(targets.values())) if existing else []
    stored = {row[1:4]: row for row in rows}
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
                unpooled = trial.operation.unpooled
                case = Case(
                    state.cases, *key, kinds[name], unpooled, False, None, None, None, Evidence()
                )
            opened[key] = case
        placed.append((arrival, trial, case))

    others = [
        opened.get(key) or Case.of(row) for key, row in stored.items() if row[-2]
    ]  # with bars
    docket = Docket(tx, list(opened.values()))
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
        if barred := [case for case in (*touched.values(), *others) if case.bars]:
            _note_withdrawn(tx, row.receipt, (trial for _, trial, _ in own), barred)
    docket.save()
    tx.insert(schema.trials, trials)
    if tx.insert(schema.usage, sorted(usage), keep=True):
        state.picks_changed()
    if redescribed:
        cases.redescribe(tx, {name: kinds[name] for name in redescribed})


def _store_operations(
    tx: Transaction, operations: Iterable[Operation]
) -> tuple[dict[str, str], list[str], list[str]]:
    """The kind of each, those that were there already, and those that are now better described."""
    best: dict[str, Operation] = {}
    for operation in operations:
        if best.setdefault(operation.id, operation).origin < operation.origin:
            best[operation.id] = operation
    stored = {row[0]: row[1:] for row in tx.rows(_OPERATIONS, ids=list(best))}
    kinds, rows, redescribed = {}, [], []
    for name, o in best.items():
        number, kinds[name], origin = stored.get(name) or (0, o.kind, -1)
        if o.origin > origin:
            if number:
                redescribed.append(name)
            else:
                number = tx.state.operations = tx.state.operations + 1
            kinds[name] = o.kind
            marks = (o.shape, o.convolution)
            rows.append((number, name, o.kind, o.summary, *marks, o.origin, o.unpooled, o.text))
    described = ("kind", "summary", "shape", "convolution", "origin", "text")
    tx.insert(schema.operations, rows, replace=described if redescribed else ())
    return kinds, list(stored), redescribed


def _note_withdrawn(
    tx: Transaction, receipt: Receipt, trials: Iterable[Trial], barred: list[Case]
) -> None:
    """A log and the dump beside it may state different parts of one target, so near ones count."""
    by_operation = defaultdict(list)
    for case in barred:
        by_operation[case.operation].append(case)
    for trial in trials:
        for case in by_operation.get(trial.operation.id, ()):
            assert case.bars
            if not same_stack(trial.target, tx.catalog.target(tx, case.target)):
                continue
            clean = [m.algorithm for m in trial.measurements if not m.failure]
            known = tx.catalog.algorithms(tx, [*clean, *case.bars.withdrawn])
            families = {known[key].family: why for key, why in case.bars.withdrawn.items()}
            for key in clean:
                if why := families.get(known[key].family):
                    found = Withdrawn(case.operation, key, known[key].summary, why)
                    if len(receipt.withdrawn) == receipts.LISTED_WITHDRAWN:
                        return
                    if found not in receipt.withdrawn:
                        receipt.withdrawn.append(found)
