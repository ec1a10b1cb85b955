"""Servers, load and timing."""

import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import httpx2

import fleet
from support.servers import Server, answers, cli, environment, free_port, wait_until

HERE = Path(__file__).parent
PEERS = HERE.parent / ".tools/peers/bin"
LOGGED = 90_000
"""Operations of the seeded store that came as logs. The other 10,000 are workload `train`."""


class Load(NamedTuple):
    rate: float
    p99_ms: float


def row(work, ours, beside="", theirs="", ratio="", goal=""):
    ratio = f"{ratio:.2f}" if isinstance(ratio, float) else ratio
    print(f"| {work} | {ours} | {beside} | {theirs} | {ratio} | {goal} |", flush=True)


def ms(seconds):
    return f"{seconds * 1000:,.1f} ms" if seconds < 0.1 else f"{seconds * 1000:,.0f} ms"


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def median_seconds(work, times=5):
    return statistics.median(seconds(work) for _ in range(times))


def in_turns(times, *measures):
    """The median of each. They alternate, so that a drift in the machine's speed falls on all."""
    turns = [[measure() for measure in measures] for _ in range(times)]
    return [statistics.median(figures) for figures in zip(*turns, strict=True)]


class Tunebank(Server):
    """With default settings, and a token."""

    def __init__(self, database, folder):
        super().__init__(database, folder)
        self.token = cli(
            "token", "create", "bench", "--scope", "admin", "--database", database
        ).stdout.strip()
        self.headers = {"Authorization": f"Bearer {self.token}"}
        self.api = self.start().client(token=self.token)
        self.http = httpx2.Client(base_url=self.url, headers=self.headers, timeout=600)

    def fill(self, first, last):
        for start in range(first, last, 10_000):
            log = fleet.log(range(start, start + 10_000), start)
            self.api.push(log.SerializeToString(), source=f"host-{start}", workload="fleet")

    def get(self, path, **query):
        return self.http.get(path, params=query).raise_for_status()

    def memory_mb(self):
        """The peak resident memory of each process, added up."""
        texts = [Path(f"/proc/{pid}/status").read_text() for pid in self.pids()]
        return sum(int(re.search(r"VmHWM:\s+(\d+)", text)[1]) for text in texts) / 1000


class Rig:
    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.stores = {}
        self.postgres = None

    def tunebank(self, database):
        """Seeded with 1,000,000 measurements over 100,000 operations."""
        server = Tunebank(database, self.folder)
        self.stack.callback(server.kill)
        server.fill(0, LOGGED)
        for host in range(fleet.CANDIDATES):
            dump = fleet.dump(range(LOGGED, 100_000), host).SerializeToString()
            server.api.push(dump, source=f"trainer-{host}", workload="train")
        return server

    def peer(self, command, path="/", **variables):
        """Starts a server whose command has {} for its port. Gives its URL."""
        port = free_port()
        process = subprocess.Popen(
            [str(word).replace("{}", str(port)) for word in command],
            env=environment(**variables),
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.stack.callback(process.wait)
        self.stack.callback(process.terminate)
        if path:
            wait_until(lambda: answers(f"http://127.0.0.1:{port}{path}"), 120)
        return f"http://127.0.0.1:{port}"

    def uvicorn(self, app, **variables):
        options = ["--no-access-log", "--no-server-header", "--no-proxy-headers", "--port", "{}"]
        return self.peer(
            [sys.executable, "-m", "uvicorn", f"limits:{app}", *options],
            PYTHONPATH=HERE,
            **variables,
        )

    def wrk(self, url, path, keys, headers=None, body="", duration=5):
        """32 connections. In `path` and `body`, KEY is a random key and RANDOM a random number."""
        (listed := self.folder / "keys").write_text("\n".join(keys))
        command = ["wrk", "-t1", "-c32", f"-d{duration}s", "--timeout", "60s", "--latency"]
        command += [f"-H{name}: {value}" for name, value in (headers or {}).items()]
        command += ["-s", HERE / "random_keys.lua", url, "--", listed, path, body]
        report = subprocess.check_output(command, text=True)
        assert "Non-2xx" not in report, report
        number, unit = re.search(r"99%\s+([\d.]+)(\w+)", report).groups()
        p99_ms = float(number) * {"us": 0.001, "ms": 1, "s": 1000}[unit]
        return Load(float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1]), p99_ms)

    def lookups(self, server, operations=range(LOGGED), accept="application/json", duration=5):
        keys = map(fleet.operation_id, operations)
        path = "/v1/best?operation=KEY&device=h100_sxm"
        return self.wrk(server.url, path, keys, {**server.headers, "Accept": accept}, "", duration)

    def posts(self, url, headers, operations=range(LOGGED)):
        keys = map(fleet.operation_id, operations)
        path = "/v1/results?operation=KEY&device=h100_sxm&compiler_version=5f621fa79dc7bc10"
        body = '{"gemm": {"algorithm": 3}, "runTime": "0.000RANDOMs"}'
        return self.wrk(url, path, keys, {**headers, "Content-Type": "application/json"}, body)
