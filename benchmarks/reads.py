"""Lookups, exports, and `tunebank run`."""

import itertools
import json
import random
import subprocess
import sys

import httpx2

import fleet
import peers
from rig import LOGGED, in_turns, ms, row, seconds
from tunebank.protocol import JSON, PROTOBUF


def lookups(rig):
    bare_url, keys = rig.uvicorn("bare"), [*map(fleet.fingerprint, range(LOGGED))]
    for name, server in reversed(rig.stores.items()):
        for label, accept in (("protobuf", PROTOBUF), ("JSON", JSON)):
            # In turns, so that a drift in the machine's speed falls on both.
            path = "/v1/best?operation=KEY&device=h100_sxm"
            turns = [
                (
                    rig.lookups(server, accept=accept, duration=3),
                    rig.wrk(bare_url, path, keys, server.headers, duration=3),
                )
                for _ in range(3)
            ]
            ours, bare = sorted(turns, key=lambda turn: turn[0].rate / turn[1].rate)[1]
            figure = f"{ours.rate:,.0f}/s, p99 {ours.p99_ms:.1f} ms"
            goal = "≥ 0.30" if name == "SQLite" else "≥ 0.25"
            row(
                f"`GET /v1/best`, {name}, {label}",
                figure,
                "bare ASGI",
                f"{bare.rate:,.0f}/s",
                ours.rate / bare.rate,
                goal,
            )
    answer = server.get("/v1/best", operation=fleet.operation_id(0)).text
    search = {
        "experiment_ids": ["0"],
        "filter": "tags.operation = 'KEY'",
        "order_by": ["metrics.time"],
        "max_results": 1,
    }
    others = {
        "Datasette": rig.wrk(peers.datasette(rig, answer), "/bank/winners/KEY.json", keys),
        "MLflow run search": rig.wrk(
            peers.mlflow(rig)[0],
            "/api/2.0/mlflow/runs/search",
            keys[: peers.MLFLOW_RUNS],
            {"Content-Type": JSON},
            json.dumps(search),
        ),
    }
    for peer, load in others.items():
        row(
            "`GET /v1/best`, SQLite, JSON",
            f"{ours.rate:,.0f}/s",
            peer,
            f"{load.rate:,.0f}/s",
            ours.rate / load.rate,
            "≥ 2",
        )


def batches(rig):
    cache, rng = peers.redis_client(rig), random.Random(0)
    answer = rig.stores["SQLite"].api.best(fleet.operation_id(0)).SerializeToString()
    cache.mset(dict.fromkeys(map(fleet.operation_id, range(LOGGED)), answer))

    def timed(look_up):
        keys = [*map(fleet.operation_id, rng.sample(range(LOGGED), 1000))]
        return seconds(lambda: look_up(keys))

    for name, server in rig.stores.items():
        own, other = in_turns(
            21,
            lambda: timed(lambda keys: server.api.lookup(keys, device="h100_sxm")),
            lambda: timed(lambda keys: [*map(cache.get, keys)]),
        )
        row(
            f"1,000 winners through `Client`, {name}",
            ms(own),
            "1,000 Redis GETs",
            ms(other),
            other / own,
            "≥ 4",
        )


def exports(rig):
    static = httpx2.Client(base_url=rig.uvicorn("plain"))
    for name, server in rig.stores.items():
        exports_of(rig, name, server, static)


def exports_of(rig, name, server, static):
    snapshot, changes = server.api.create_snapshot(workload="train").snapshot.id, itertools.count()

    def export(**query):
        return seconds(lambda: server.get("/v1/export", **query))

    def after_a_change():
        change = next(changes)
        server.api.push(fleet.log([0], change).SerializeToString(), workload=f"w{change}")
        return export(workload="train")

    def static_file():
        return seconds(lambda: static.get("/files/static.pb").raise_for_status())

    export(workload="none")  # starts a helper
    first = export(snapshot=snapshot)
    (rig.folder / "static.pb").write_bytes(server.get("/v1/export", snapshot=snapshot).content)
    limit, frozen, changed, unchanged = in_turns(
        15,
        static_file,
        lambda: export(snapshot=snapshot),
        after_a_change,
        lambda: export(workload="train"),
    )
    for what, own, goal in (
        ("a snapshot", frozen, "≤ 2"),
        ("a snapshot, the first time", first, ""),
        ("live winners, unchanged", unchanged, "≤ 10"),
        ("live winners, after a change", changed, "≤ 10"),
    ):
        shown = (ms(own), "static file", ms(limit), own / limit, goal)
        row(f"Export of 10,000, {what}, {name}", *shown)


def run(rig):
    server, folders = rig.stores["SQLite"], (rig.folder / f"cache-{n}" for n in range(100))
    imports = [sys.executable, "-c", "import httpx2, google.protobuf.message"]

    def whole_run(folder):
        variables = {"TUNEBANK_TOKEN": server.token, "TUNEBANK_CACHE_DIR": folder}
        return seconds(lambda: server.cli("run", "--workload", "train", "--", "true", **variables))

    limit, *ours = in_turns(
        15,
        lambda: seconds(lambda: subprocess.run(imports, check=True)),
        lambda: whole_run(next(folders)),
        lambda: whole_run(rig.folder),
    )
    for what, own in zip(("new host", "file held"), ours, strict=True):
        row(
            f"`tunebank run -- true`, 10,000 winners, {what}",
            ms(own),
            "importing its libraries",
            ms(limit),
            own / limit,
            "≤ 3",
        )
