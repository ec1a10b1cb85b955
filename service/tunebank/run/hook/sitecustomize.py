"""Loaded by every Python process under `tunebank run`, of whatever version, through PYTHONPATH.

XLA_FLAGS names its files as /proc/self/fd/N/..., so that the flags, which enter JAX's cache key,
are the same for every rank and run. `subprocess` closes those descriptors, so they are opened
again here. Each process gets a folder of its own, because XLA rewrites its dump in place.
"""

import os
import sys


def _attach() -> None:
    if "TUNEBANK_RUN" not in os.environ:
        return
    run_descriptor, own_descriptor, run = os.environ["TUNEBANK_RUN"].split(":", 2)
    own = os.path.join(run, "process-" + os.urandom(8).hex())
    try:
        os.mkdir(own, 0o700)
    except OSError:
        return  # the run is over, or on another host
    for folder, number in ((run, int(run_descriptor)), (own, int(own_descriptor))):
        opened = os.open(folder, os.O_RDONLY)
        if opened != number:
            os.dup2(opened, number)
            os.close(opened)


def _hand_over() -> None:
    """To the sitecustomize that this one hides, if there is one."""
    here, own = os.path.dirname(__file__), sys.modules.pop(__name__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    _attach()
    os.register_at_fork(after_in_child=_attach)
    _hand_over()
