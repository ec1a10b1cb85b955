"""Helper processes for long work, which in a thread would hold up every lookup through the GIL."""

import asyncio
import gc
import multiprocessing
import os
import resource
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Concatenate, ParamSpec, TypeVar

from tunebank.errors import TooLarge, Unavailable
from tunebank.http import logs
from tunebank.store.database import Store

P = ParamSpec("P")
T = TypeVar("T")
_MOST_WAITING = 256
_store: Store


class Helpers:
    """A pool whose processes start when first needed. Tasks are module-level functions."""

    def __init__(self, store: Store, url: str, processes: int, memory_mib: int) -> None:
        self._store = store
        self._processes = processes
        self._start = (url, memory_mib)
        self._pool: ProcessPoolExecutor | None = None
        self._waiting = 0

    async def run(
        self, task: Callable[Concatenate[Store, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        if not self._processes:
            return await asyncio.to_thread(task, self._store, *args, **kwargs)
        if self._waiting >= _MOST_WAITING:
            raise Unavailable("the service has too much work waiting: try again shortly")
        pool = self._pool = self._pool or ProcessPoolExecutor(
            self._processes, multiprocessing.get_context("spawn"), _initialise, self._start
        )
        self._waiting += 1
        try:
            done: T = await asyncio.wrap_future(pool.submit(_call, task, args, kwargs))
        except BrokenProcessPool as error:
            if self._pool is pool:
                self._pool = None
            raise Unavailable("a helper process died, perhaps of memory: try again") from error
        finally:
            self._waiting -= 1
        return done

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def _initialise(url: str, memory_mib: int) -> None:
    global _store
    os.setsid()  # a signal to the server's group must let it finish its work
    os.nice(5)
    threading.Thread(target=_follow_parent, daemon=True).start()
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or soft > memory_mib << 20:
        resource.setrlimit(resource.RLIMIT_DATA, (memory_mib << 20, hard))
    logs.configure()
    _store = Store(url)


def _follow_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _call(task: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
    gc.disable()  # tasks make millions of objects and no cycles
    try:
        return task(_store, *args, **kwargs)
    except MemoryError:
        pass  # raised below, once the traceback has let go of the memory
    finally:
        gc.enable()
    raise TooLarge("this needs more memory than a helper process may use: split it")
