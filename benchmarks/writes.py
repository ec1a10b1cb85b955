"""Uploads and single posts."""

import itertools
import json
import sqlite3
from contextlib import closing

from google.protobuf import json_format, text_format

import fleet
import peers
from rig import in_turns, ms, row, seconds
from support.payloads import gemm
from tunebank.messages import codec
from tunebank.messages.pool import POOL

_new_operations = itertools.count(10_000_000, 100_000)


def fresh(count):
    first = next(_new_operations)
    return range(first, first + count)


def upload_seconds(server, body):
    return seconds(lambda: server.api.push(body, workload="new"))


def log_seconds(server):
    """100,000 measurements of 10,000 new operations."""
    return upload_seconds(server, fleet.log(fresh(10_000)).SerializeToString())


def executemany_seconds(rig, rows):
    def insert():
        connection.executemany("INSERT INTO results VALUES (?, 'h100_sxm', ?, ?, 0, 'host')", rows)
        connection.commit()

    with closing(sqlite3.connect(rig.folder / "bare.db")) as connection:
        # The log is copied on closing, untimed: Tunebank too answers before that.
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 0;"
            "CREATE TABLE IF NOT EXISTS results (operation, target, algorithm, time, scratch, source)"
        )
        return seconds(insert)


def uploads(rig):
    sqlite, postgres = rig.stores.values()
    profiles = fleet.log(fresh(10_000)).instruction_profiles
    by_hlo, by_fingerprint = (
        [
            (getattr(p, field), c.config.SerializeToString(), c.run_time.nanos)
            for p in profiles
            for c in p.config_profiles
        ]
        for field in ("hlo_text", "hlo_fingerprint")
    )
    own, on_postgres, *limits = in_turns(
        5,
        lambda: log_seconds(sqlite),
        lambda: log_seconds(postgres),
        lambda: executemany_seconds(rig, by_hlo),
        lambda: executemany_seconds(rig, by_fingerprint),
    )
    what = "Binary log, 100,000 measurements of 10,000 operations"
    for key, bare in zip(("HLO", "fingerprint"), limits, strict=True):
        row(what, ms(own), f"`executemany`, rows keyed by {key}", ms(bare), bare / own, "≥ 0.33")
    row(f"{what}, PostgreSQL", ms(on_postgres), "our SQLite", ms(own), own / on_postgres, "≥ 0.5")
    _, http, run = peers.mlflow(rig)

    def log_batches():
        for batch in range(100):
            metrics = [
                {"key": f"op{batch}.{n // 10}", "value": n, "timestamp": 1, "step": n}
                for n in range(1000)
            ]
            http.post(
                "/runs/log-batch", json={"run_id": run, "metrics": metrics}
            ).raise_for_status()

    other = seconds(log_batches)
    row(what, ms(own), "MLflow log-batch", ms(other), other / own, "≥ 4")

    entries, logs = fleet.dump(fresh(100_000)).results, fleet.convolutions(fresh(10_000)).logs
    dumped = [(e.hlo, e.result.SerializeToString(), 1) for e in entries]
    logged = [(log.instr.value, r.SerializeToString(), 1) for log in logs for r in log.results]
    for what, make, count, key, rows in (
        ("dump", fleet.dump, 100_000, "HLO", dumped),
        ("TensorFlow log", fleet.convolutions, 10_000, "`instr`", logged),
    ):
        own, bare = in_turns(
            3,
            lambda: upload_seconds(sqlite, make(fresh(count)).SerializeToString()),
            lambda: executemany_seconds(rig, rows),
        )
        shown = (ms(own), f"`executemany`, rows keyed by {key}", ms(bare), bare / own, "≥ 0.33")
        row(f"Binary {what}, 100,000 measurements of {count:,} operations", *shown)


def parsing(rig):
    for encoding, write, parse in (
        ("Text", str, text_format.Parse),
        ("JSON", lambda message: json.dumps(codec.to_json(message)), json_format.Parse),
    ):
        for what, make, count in (
            ("log", fleet.log, 2_000),
            ("dump", fleet.dump, 10_000),
            ("TensorFlow log", fleet.convolutions, 1_000),
        ):
            text = write(message := make(fresh(count)))
            own, limit = in_turns(
                5,
                lambda: upload_seconds(rig.stores["SQLite"], write(make(fresh(count))).encode()),
                lambda: seconds(lambda: parse(text, type(message)(), descriptor_pool=POOL)),
            )
            shown = (ms(own), "protobuf's parser alone", ms(limit), own / limit, "≤ 1.5")
            row(f"{encoding} {what}, {len(text) / 1e6:.0f} MB", *shown)


def posts(rig):
    on_postgres = rig.postgres.new_database().replace("postgresql:", "postgresql+psycopg:")
    for name, variables in (("SQLite", {}), ("PostgreSQL", {"DATABASE": on_postgres})):
        server, plain = rig.stores[name], rig.uvicorn("plain", **variables)
        own, other = in_turns(
            5,
            lambda: rig.posts(server.url, server.headers).rate,
            lambda: rig.posts(plain, {}).rate,
        )
        row(
            f"Single posts, {name}",
            f"{own:,.0f}/s",
            f"FastAPI with an ORM insert, {name}",
            f"{other:,.0f}/s",
            own / other,
            "≥ 3",
        )


def history(rig):
    server, turns, names = rig.stores["SQLite"], itertools.count(), itertools.count()

    def write(operation):
        turn = next(turns)
        server.api.store_result(
            operation, gemm(turn % 7, 100 + turn / 1000), source=f"host-{turn % 500}"
        )

    for _ in range(10_000):
        write("much tuned")
    own, first = in_turns(
        300,
        lambda: seconds(lambda: write("much tuned")),
        lambda: seconds(lambda: write(f"new {next(names)}")),
    )
    row(
        "A write after 10,000 uploads of its operation",
        ms(own),
        "an operation's first write",
        ms(first),
        own / first,
        "about 1",
    )

    numbers = fresh(300)
    logs = [fleet.log(numbers, seed).SerializeToString() for seed in range(6)]
    for turn in range(160):  # five samples from each of 32 sources fill the window
        server.api.push(logs[turn // 32], source=f"host-{turn % 32}")
    own, first = in_turns(
        9,
        lambda: seconds(lambda: server.api.push(logs[5], source=f"late-{next(names)}")),
        lambda: upload_seconds(server, fleet.log(fresh(300)).SerializeToString()),
    )
    row(
        "A log of 3,000 measurements into full windows",
        ms(own),
        "one of new operations",
        ms(first),
        own / first,
    )
