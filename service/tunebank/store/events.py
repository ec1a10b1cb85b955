"""The record of who changed what, when and why."""

from typing import NamedTuple

from tunebank.store import schema
from tunebank.store.database import Transaction
from tunebank.store.sql import now


class Act(NamedTuple):
    who: str
    reason: str = ""


def record(tx: Transaction, act: Act, action: str, subject: str) -> None:
    row = (tx.next_id(schema.events), now(), act.who, action, subject, act.reason)
    tx.insert(schema.events, [row])
