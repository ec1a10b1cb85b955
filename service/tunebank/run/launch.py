"""What the environment and the command say about the job."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

from tunebank.errors import InvalidInput

_RANK_COUNTS = (
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "WORLD_SIZE",
    "JAX_NUM_PROCESSES",
)
_RANK_SIGNS = ("JAX_COORDINATOR_ADDRESS", "TORCHELASTIC_RUN_ID", "PMIX_RANK")
_MPIRUN_SIGNS = ("OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS")
_REMOTE_LAUNCHERS = ("srun", "sbatch", "mpirun", "mpiexec")


class Job(NamedTuple):
    id: str | None
    shared: bool
    """Other ranks rely on this one loading the same results."""


def job(given: str | None, workload: str, environment: Mapping[str, str]) -> Job:
    if given:
        return Job(given, shared=True)
    sign = _sign_of_ranks(environment)
    if slurm_job := environment.get("SLURM_JOB_ID"):
        step = environment.get("SLURM_STEP_ID", environment.get("SLURM_STEPID"))
        tasks = environment.get("SLURM_STEP_NUM_TASKS") or environment.get("SLURM_NTASKS")
        if tasks == "1" and not sign:  # such as an interactive shell, with many runs in one step
            return Job(None, shared=False)
        shared = bool(sign) or step is not None
        # A batch script is no step, and the ranks of an mpirun in it are not all in the same one.
        if step is None or any(name in environment for name in _MPIRUN_SIGNS):
            step = f"batch:{workload}"
        return Job(f"slurm:{environment.get('SLURM_CLUSTER_NAME', '')}:{slurm_job}:{step}", shared)
    if sign:
        raise InvalidInput(
            f"{sign} shows a job of several ranks, which must all load the same results: "
            "give every rank the same --job, or set TUNEBANK_JOB"
        )
    return Job(None, shared=False)


def _sign_of_ranks(environment: Mapping[str, str]) -> str | None:
    counts = {name: environment[name] for name in _RANK_COUNTS if environment.get(name)}
    if counts:
        return next((name for name, count in counts.items() if count != "1"), None)
    if "SLURM_JOB_ID" in environment:  # srun sets PMIX_RANK for a single task too
        return next((name for name in _RANK_SIGNS[:2] if environment.get(name)), None)
    return next((name for name in _RANK_SIGNS if environment.get(name)), None)


def refuse_remote_launcher(command: Sequence[str]) -> None:
    if (name := PurePath(command[0]).name) in _REMOTE_LAUNCHERS:
        raise InvalidInput(
            f"{name} starts processes on other hosts, where this run's files are not: "
            f"turn it round, as in `{name} tunebank run -- python train.py`"
        )


def workload(command: Sequence[str]) -> str:
    """The name of the script or module, or else of the program."""
    for before, word in zip(["", *command], command, strict=False):
        if word == "-c":
            break
        if word == "-m" or re.fullmatch(r"-\w+|--.*", word):
            continue
        if before == "-m":
            return word
        if word.endswith((".py", ".sh")):
            return PurePath(word).stem
    return PurePath(command[0]).name
