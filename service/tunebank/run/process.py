"""Runs the command as if nothing stood between it and its launcher."""

import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NoReturn

_FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
}
_AWAITED = {*_FORWARDED, signal.SIGCHLD}
_FROM_KERNEL = 0x80


@contextmanager
def signals_blocked() -> Iterator[set[int]]:
    """Also around the start of a thread, which inherits the mask and so never takes a signal."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        yield set(before)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def run(
    command: Sequence[str], environment: Mapping[str, str], descriptors: Mapping[int, int]
) -> int:
    """The exit status, or minus its signal. `descriptors` maps its numbers to ours."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, no status is kept
    with signals_blocked() as mask:
        child = os.posix_spawnp(
            command[0],
            list(command),
            environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, ours, its) for its, ours in descriptors.items()],
            setsigmask=mask,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these
        )
        while True:
            received = signal.sigwaitinfo(_AWAITED)
            if received.si_signo == signal.SIGCHLD:
                # Any child, because as a container's first process we inherit orphans.
                while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                    if ended[0] == child:
                        _drain()
                        return os.waitstatus_to_exitcode(ended[1])
            elif received.si_code != _FROM_KERNEL or received.si_signo == signal.SIGHUP:
                # What the terminal sends, such as Ctrl-C, has reached the command already.
                os.kill(child, received.si_signo)


def _drain() -> None:
    """A signal to the whole group may end the command before we take our copy of it."""
    while signal.sigtimedwait(_FORWARDED, 0):
        pass


def exit_as(status: int) -> NoReturn:
    if -status in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)
