"""What an upload withdraws beyond its own cases, and which withdrawn algorithms it uses."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

import sqlalchemy as sa

from tunebank.rules.evidence import doubts_reference
from tunebank.rules.model import Upload
from tunebank.rules.rulings import Kind, scope
from tunebank.rules.targets import Target, same_stack
from tunebank.store import schema
from tunebank.store.cases import SHAKEN, unpack_bars
from tunebank.store.database import Transaction
from tunebank.store.receipts import UploadRow, Withdrawn
from tunebank.store.rulebook import RulingRow
from tunebank.store.sql import Prepared, among

_LISTED = 100
_c = schema.cases.c
# Asked for those with bars, PostgreSQL would read every such case if it believed them few.
_SHAKEN = Prepared(
    sa.select(_c.operation, _c.target, _c.bars).where(among(_c.operation, "ids"), SHAKEN)
)


def rulings(upload: Upload, row: UploadRow) -> list[RulingRow]:
    """A denylist's bans, and what the wrong answers of unpooled logs withhold from look-alikes."""
    if not upload.denials and not (row.receipt.unpooled and row.receipt.wrong_answers):
        return []
    return [
        RulingRow(
            id=0,
            kind=kind,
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
        for kind, where, target, key, envelope in dict.fromkeys(_forbidden(upload))
    ]


def _forbidden(upload: Upload) -> Iterator[tuple[Kind, str, Target, int | None, bytes]]:
    for d in upload.denials:
        yield "ban", scope("convolution", d.convolution), d.target, d.algorithm.id, d.envelope
    for trial in upload.trials:
        if trial.operation.unpooled and trial.operation.shape:
            look_alikes = scope("shape", trial.operation.shape)
            for measurement in trial.measurements:
                if measurement.failure and measurement.failure.wrong_answer:
                    yield "withhold", look_alikes, trial.target, measurement.algorithm, b""
            if doubts_reference(trial.measurements):
                yield "withhold", look_alikes, trial.target, None, b""


def used(tx: Transaction, uploads: Sequence[Upload]) -> list[list[Withdrawn]]:
    """For each upload, its first clean results of algorithms that are withdrawn now.

    A log and the dump beside it may state different parts of one target, so near ones count.
    """
    barred: dict[str, list[tuple[Target, dict[int, str]]]] = defaultdict(list)
    if tx.state.withdrawals:
        names = {trial.operation.id for upload in uploads for trial in upload.trials}
        for name, target, bars in tx.rows(_SHAKEN, ids=list(names)):
            if bars is None:
                continue
            withdrawn = unpack_bars(bars).withdrawn
            known = tx.catalog.algorithms(tx, withdrawn)
            families = {known[key].family: why for key, why in withdrawn.items()}
            barred[name].append((tx.catalog.target(tx, target), families))

    def of(upload: Upload) -> list[Withdrawn]:
        found = {
            (trial.operation.id, m.algorithm): why
            for trial in upload.trials
            for target, families in barred.get(trial.operation.id, ())
            if same_stack(trial.target, target)
            for m in trial.measurements
            if not m.failure and (why := families.get(upload.algorithms[m.algorithm].family))
        }
        return [
            Withdrawn(name, key, upload.algorithms[key].summary, why)
            for (name, key), why in islice(found.items(), _LISTED)
        ]

    return [of(upload) if barred else [] for upload in uploads]
