"""Datasette, MLflow and Redis, holding the same kind of data."""

import sqlite3
from functools import cache

import httpx2
import redis

import fleet
from rig import LOGGED, PEERS
from support.servers import wait_until

MLFLOW_RUNS = 500
"""Far fewer than our store's operations, which favours it: it is slow to fill."""


def datasette(rig, answer):
    with sqlite3.connect(rig.folder / "bank.db") as connection:
        connection.execute("CREATE TABLE winners (operation TEXT PRIMARY KEY, winner TEXT)")
        rows = ((fleet.fingerprint(number), answer) for number in range(LOGGED))
        connection.executemany("INSERT INTO winners VALUES (?, ?)", rows)
    return rig.peer([PEERS / "datasette", "-i", "bank.db", "--port", "{}"], "/-/versions.json")


@cache
def mlflow(rig):
    """Its client, and the id of one run."""
    command = [PEERS / "mlflow", "server", "--backend-store-uri", "sqlite:///mlflow.db"]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    url = rig.peer([*command, "--workers", "1", "--port", "{}"], "/health", **quiet)
    http = httpx2.Client(base_url=f"{url}/api/2.0/mlflow", timeout=600)
    for number in range(MLFLOW_RUNS):
        tags = [{"key": "operation", "value": fleet.fingerprint(number)}]
        made = http.post("/runs/create", json={"experiment_id": "0", "tags": tags})
        run = made.raise_for_status().json()["run"]["info"]["run_id"]
        metric = {"run_id": run, "key": "time", "value": number, "timestamp": 1}
        http.post("/runs/log-metric", json=metric).raise_for_status()
    return url, http, run


def redis_client(rig):
    url = rig.peer(["redis-server", "--bind", "127.0.0.1", "--save", "", "--port", "{}"], path=None)
    client = redis.Redis("127.0.0.1", int(url.rpartition(":")[2]))

    def ready():
        try:
            return client.ping()
        except redis.ConnectionError:
            return False

    wait_until(ready)
    return client
