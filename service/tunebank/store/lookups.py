"""Winners by operation and target."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from tunebank.errors import NotFound, TunebankError, Unavailable, brief
from tunebank.rules import winner
from tunebank.rules.matching import no_single_target
from tunebank.rules.model import RESULT, Algorithm, Algorithms
from tunebank.rules.targets import Target, matches
from tunebank.rules.winner import Policy, Verdict
from tunebank.store import cases, schema
from tunebank.store.cases import Case, unpack_verdict
from tunebank.store.database import Store, Transaction
from tunebank.store.sql import Prepared, Row, among

_c = schema.cases.c
_VERDICTS = Prepared(
    sa.select(_c.operation, _c.config, _c.target, _c.verdict, _c.number).where(
        among(_c.operation, "ids"), _c.verdict.is_not(None)
    )
)


class Query:
    """All that a lookup asks beside the operation."""

    def __init__(
        self,
        target: dict[str, str],
        config: str = RESULT,
        policy: Policy = "robust",
        max_scratch_bytes: int | None = None,
    ) -> None:
        self.target = target
        self.config = config
        self.policy = policy
        self.max_scratch_bytes = max_scratch_bytes
        self.ready = policy == "robust" and max_scratch_bytes is None
        """Whether the stored verdict answers it."""
        self.admits: dict[int, bool] = {}
        """Remembers which targets match."""


class Found(msgspec.Struct, gc=False):
    operation: str
    target: Target
    verdict: Verdict
    algorithm: Algorithm
    runner_up: Algorithm | None
    case: int


Ask = tuple[str, Query]


def find_now(store: Store, asks: Sequence[Ask]) -> list[Found | TunebankError]:
    """Twice if need be: the first try may meet a connection from before a database restart."""
    with suppress(Unavailable), store.glance() as tx:
        return find(tx, asks)
    with store.glance() as tx:
        return find(tx, asks)


def find(tx: Transaction, asks: Sequence[Ask]) -> list[Found | TunebankError]:
    """An answer or a refusal for each. Under the default policy, all take one statement."""
    located = _locate(tx, asks)
    rows = [row for row in located if isinstance(row, tuple)]
    verdicts = [unpack_verdict(row[3]) if isinstance(row, tuple) else None for row in located]
    if anew := [i for i, (_, query) in enumerate(asks) if not query.ready and verdicts[i]]:
        numbers = {i: located[i][4] for i in anew}  # type: ignore[index]
        held = {case.number: case for case in cases.by_number(tx, list(numbers.values()))}
        known = cases.algorithms_of(tx, held.values())
        for i, number in numbers.items():
            verdicts[i] = _choose(held[number], known, asks[i][1])
    targets = tx.catalog.targets(tx, [row[2] for row in rows])
    algorithms = tx.catalog.algorithms(
        tx, [key for v in verdicts if v for key in (v.algorithm, v.runner_up)]
    )
    answers: list[Found | TunebankError] = []
    for row, verdict in zip(located, verdicts, strict=True):
        if not isinstance(row, tuple):
            answers.append(row)
        elif verdict and verdict.algorithm is not None:
            best = algorithms[verdict.algorithm]
            second = None if verdict.runner_up is None else algorithms[verdict.runner_up]
            answers.append(Found(row[0], targets[row[2]], verdict, best, second, row[4]))
        elif verdict:
            where = f"operation {brief(row[0])!r} has no winner on {targets[row[2]]}"
            answers.append(NotFound(f"{where}: {verdict.basis}"))
    return answers


def envelope(tx: Transaction, found: Found) -> bytes:
    (case,) = cases.by_number(tx, [found.case])
    if not (candidate := case.evidence.candidates.get(found.algorithm.id)):
        raise NotFound("the winner was retracted just now: ask again")
    return tx.catalog.fragments(tx, [candidate.envelope])[candidate.envelope]


class Hearing(NamedTuple):
    """One case in full."""

    case: Case
    target: Target
    verdict: Verdict
    algorithms: Algorithms


def hearing(tx: Transaction, operation: str, query: Query) -> Hearing:
    (row,) = _locate(tx, [(operation, query)])
    if not isinstance(row, tuple):
        raise row
    (case,) = cases.by_number(tx, [row[4]])
    algorithms = cases.algorithms_of(tx, [case])
    target = tx.catalog.target(tx, case.target)
    return Hearing(case, target, _choose(case, algorithms, query), algorithms)


def _choose(case: Case, algorithms: Algorithms, query: Query) -> Verdict:
    return winner.choose(
        case.evidence, algorithms, case.bars, query.policy, query.max_scratch_bytes
    )


def _locate(tx: Transaction, asks: Sequence[Ask]) -> list[Row | TunebankError]:
    rows = tx.rows(_VERDICTS, ids=[operation for operation, _ in asks])
    targets = tx.catalog.targets(tx, [row[2] for row in rows])
    stored: dict[str, list[Row]] = {}
    for row in rows:
        stored.setdefault(row[0], []).append(row)
    located: list[Row | TunebankError] = []
    for operation, query in asks:
        admits, fitting = query.admits, []
        for row in stored.get(operation, ()):
            if row[2] not in admits:
                admits[row[2]] = matches(targets[row[2]], query.target)
            if admits[row[2]] and row[1] == query.config:
                fitting.append(row)
        if len(fitting) == 1:
            located.append(fitting[0])
        else:
            located.append(_refusal(operation, query, stored.get(operation, []), targets))
    return located


def _refusal(
    operation: str, query: Query, rows: list[Row], targets: dict[int, Target]
) -> TunebankError:
    own = [targets[row[2]] for row in rows if row[1] == query.config]
    if rows and not own:
        kinds = ", ".join(sorted({row[1] or "autotune results" for row in rows}))
        asked = query.config or "autotune results"
        return NotFound(f"operation {brief(operation)!r} has {kinds}; you asked for {asked}")
    return no_single_target(operation, own, query.target)
