"""The local files of `tunebank run`: the last pulled files, and a folder per run.

A run's folder goes once its results are pushed. One that is still there and not locked belongs to
a run that was killed or found the service down, so the next run pushes it.
"""

import fcntl
import json
import os
import secrets
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from tunebank.errors import InvalidInput

KEPT_DAYS = 14
KEPT_RUNS = 100
KEPT_PULLS = 20


class Run:
    """A run's folder, locked for as long as this process or its command lives."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = os.open(path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.contended = False
        except OSError as error:  # or this file system has no locks
            self.contended = isinstance(error, BlockingIOError)
            self.lockable = self.contended
        else:
            self.lockable = True

    def record(self, **facts: Any) -> None:
        (draft := self.path / "run.draft").write_text(json.dumps(facts))
        draft.replace(self.path / "run.json")

    def facts(self) -> dict[str, Any]:
        return dict(json.loads((self.path / "run.json").read_text()))

    def processes(self) -> list[Path]:
        return sorted(self.path.glob("process-*"))

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


class Workspace:
    def __init__(self, url: str) -> None:
        self.root = _private(_home() / _name(url))
        self._pulls, self._runs = _private(self.root / "pulled"), _private(self.root / "runs")

    def pulled(self, *request: object) -> Path:
        """Where the last answer to this request is kept."""
        return self._pulls / f"{_name(request)}.pb"

    def new_run(self) -> Run:
        return Run(_private(self._runs / f"{_name(socket.gethostname())}-{secrets.token_hex(8)}"))

    def left_over(self, own: Run) -> Iterator[Run]:
        """Newest first. Those past the limits of age and number are removed instead."""
        here = own.path.name.partition("-")[0]
        for index, (path, age_days) in enumerate(_newest_first(self._runs)):
            if path == own.path or not (age_days > KEPT_DAYS or (path / "run.json").exists()):
                continue
            with suppress(OSError, ValueError):  # another run took it meanwhile
                run = Run(path)
                try:
                    # Locks may not reach across the hosts that share a home folder.
                    certain = run.lockable and path.name.startswith(here)
                    if run.contended or not (certain or run.facts().get("ended")):
                        continue
                    if age_days > KEPT_DAYS or index > KEPT_RUNS:
                        run.remove()
                    else:
                        yield run
                finally:
                    os.close(run.lock)

    def prune_pulls(self) -> None:
        for index, (path, age_days) in enumerate(_newest_first(self._pulls)):
            if age_days > KEPT_DAYS or (index >= KEPT_PULLS and not path.name.startswith(".")):
                path.unlink(missing_ok=True)


def _newest_first(folder: Path) -> list[tuple[Path, float]]:
    found = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            found.append((path, (time.time() - path.stat().st_mtime) / 86_400))
    return sorted(found, key=lambda item: item[1])


def _name(value: object) -> str:
    return sha256(ascii(value).encode()).hexdigest()[:16]


def _home() -> Path:
    if given := os.environ.get("TUNEBANK_CACHE_DIR"):
        return Path(given).absolute()
    try:
        return _private(
            Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tunebank")
        )
    except (OSError, RuntimeError):  # containers often have no home to write to
        return _private(Path(tempfile.gettempdir(), f"tunebank-{os.getuid()}"))


def _private(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise InvalidInput(f"{folder} belongs to another user: set TUNEBANK_CACHE_DIR")
    return folder.absolute()
