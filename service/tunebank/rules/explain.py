"""A verdict in words."""

from tunebank.rules.evidence import Evidence
from tunebank.rules.model import Algorithms
from tunebank.rules.winner import NOISE_PERCENT, Verdict, scratch_bytes
from tunebank.units import count, duration, size


def explain(verdict: Verdict, evidence: Evidence, algorithms: Algorithms) -> str:
    """One sentence on why the winner won."""
    if verdict.algorithm is None:
        return f"There is no winner: {verdict.basis}."
    name = algorithms[verdict.algorithm].summary
    if verdict.basis == "pin":
        return f"{name} wins because it is pinned."
    if verdict.basis == "votes":
        votes = count(verdict.votes, "vote")
        return f"{name} wins with {votes}: no algorithm that may win was timed."
    timing = f"a median of {duration(verdict.median_ns)} from {count(verdict.sources, 'source')}"
    if verdict.runner_up is None or not verdict.runner_up_ns:
        return f"{name} wins with {timing}: it is the only timed algorithm that may win."
    rival = algorithms[verdict.runner_up].summary
    own, other = (
        scratch_bytes(evidence, algorithms, key) for key in (verdict.algorithm, verdict.runner_up)
    )
    lead = verdict.runner_up_ns / verdict.median_ns - 1
    if lead > 0:
        return f"{name} wins with {timing}: {rival} takes {lead:.1%} longer."
    if own < other:
        return (
            f"{name} wins with {timing}: it is within {NOISE_PERCENT}% of {rival} "
            f"and needs less scratch ({size(own)} against {size(other)})."
        )
    return f"{name} wins with {timing}: it ties with {rival}, and its bytes sort first."
