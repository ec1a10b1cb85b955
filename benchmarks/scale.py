"""Lookups beside heavy work, the other routes, and ten times the data."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import fleet
import writes
from rig import LOGGED, in_turns, median_seconds, ms, row, seconds
from support.payloads import WRONG, fusion_log, gemm

TRAIN = {"workload": "train", "compiler_version": "45"}
"""The 10,000 seeded winners. A workload alone also selects what was posted under none."""


def beside_lookups(rig, server, what, work, duration):
    """Runs `work`, and for `duration` seconds of it lookups, while a job starts."""
    with ThreadPoolExecutor() as pool:
        working = pool.submit(work)
        load = pool.submit(rig.lookups, server, duration=duration)
        time.sleep(duration / 2)
        start = seconds(lambda: server.api.pull(rig.folder / "job.pb", job=what, **TRAIN))
        p99_ms = load.result().p99_ms
        working.result()
    row(
        f"Lookups while {what}",
        f"p99 {p99_ms:.1f} ms; a job starts in {ms(start)}",
        goal="p99 < 50 ms",
    )


def busy(rig):
    text = str(fleet.log(writes.fresh(14_200))).encode()
    for name, server in rig.stores.items():
        what = f"a {len(text) / 1e6:.0f} MB text log uploads, {name}"
        beside_lookups(rig, server, what, lambda: server.api.push(text, workload="new"), 6)


def routes(rig):
    timed = [_routes(server) for server in rig.stores.values()]
    for what in timed[0]:
        figures = [ms(each[what]) for each in timed]
        row(
            what, figures[0], "on PostgreSQL", figures[1], goal="< 200 ms" * what.startswith("Page")
        )


def _routes(server):
    api, operation, found = server.api, fleet.operation_id(5), {}
    found["Snapshot of all winners"] = seconds(lambda: api.create_snapshot("all"))
    found["Snapshot of 10,000 winners"] = seconds(
        lambda: api.create_snapshot("prod", workload="train")
    )
    one = api.push(
        fleet.log(range(100), 1).SerializeToString(), source="small", workload="rare"
    ).upload
    snapshot = api.create_snapshot("all").snapshot.id
    # About 600 winners then differ from the channel's.
    api.push(fleet.log(range(1_000, 2_000), 1).SerializeToString(), source="new", workload="fleet")
    have, want = (target.id for target in [*api.targets()][:2])
    lists = [
        *(
            "operations",
            "operations?q=8x64",
            "operations?q=no-such-word",
            "operations?workload=rare",
        ),
        *("operations?compiler_version=45", "operations?kind=conv", f"operations?upload={one}"),
        *(
            "results",
            f"results?operation={operation}",
            "results?source=small",
            "results?workload=train",
        ),
        *(
            "results?compiler_version=45",
            "targets",
            "uploads",
            "algorithms",
            "quarantines",
            "rulings",
        ),
        *("misses", "jobs", "events", "snapshots", "channels", f"snapshots/{snapshot[:8]}/entries"),
        *(f"coverage?have={have}&want={want}", f"ranking?operation={operation}"),
        *(f"diff?before=upload:1&after=upload:{one}", "diff?before=channel:all"),
        "diff?before=channel:prod",
    ]
    pages = [
        *(
            "",
            "operations",
            "operations?q=no-such-word",
            "operations?device=h100_sxm&workload=train",
        ),
        *(
            f"operation?id={operation}",
            "algorithms",
            "uploads",
            "uploads/1",
            "channels",
            "channels/all",
        ),
        *("tune-next", "review", "diff?before=channel:all"),
        "diff?before=channel:prod&workload=train",
    ]
    for label, path in [("`GET", f"/v1/{p}") for p in lists] + [("Page `", f"/{p}") for p in pages]:
        shown = path
        for value in (operation, have, want, snapshot[:8], f"{one}"):
            shown = (
                shown.replace(value, "…")
                if len(value) > 4 or path.endswith((f"={one}", f":{one}"))
                else shown
            )
        key = f"{label} {shown}`".replace("` /", "`/")
        found[key] = median_seconds(lambda: server.http.get(path).raise_for_status(), 3)
    found["Retract 1,000 measurements"] = seconds(lambda: api.retract(one))
    found["A channel's successor, all winners"] = seconds(lambda: [*api.channels("all")])
    found["Retract 100,000 measurements"] = seconds(lambda: api.retract(1))
    api.restore(1)
    algorithm, rulings = api.best(operation).algorithm, []
    for what, scope in (("one operation", operation), ("every operation", None)):
        found[f"Ban for {what}"] = seconds(lambda: rulings.append(api.ban(algorithm, scope)))
    for outcome in rulings:
        api.lift(outcome.ruling.id)
    found["gc, dry run"] = seconds(lambda: api.gc(older_than_days=0, dry_run=True))
    return found


def ruled(rig):
    """A store in use has bans and wrong answers, which every write and export must heed."""
    changes = itertools.count()

    def export(server):
        server.api.store_result("changing", gemm(1), workload=f"new-{next(changes)}")
        return seconds(lambda: server.get("/v1/export", **TRAIN))

    def measure(server):
        costs = in_turns(
            3,
            lambda: 1 / rig.posts(server.url, server.headers).rate,
            lambda: writes.log_seconds(server),
            lambda: export(server),
        )
        works = ("Single posts", "Binary log upload", "Export of 10,000 live winners")
        return dict(zip(works, costs, strict=True))

    for name, server in rig.stores.items():
        before, api = measure(server), server.api
        ban = api.ban(api.best(fleet.operation_id(7)).algorithm).ruling.id
        wrong = api.push(fusion_log(8, gemm(1, None, WRONG)).SerializeToString()).upload
        for what, cost in measure(server).items():
            shown = (_cost(cost), "with neither", _cost(before[what]), cost / before[what])
            row(f"{what}, with a ban for all and a wrong answer, {name}", *shown)
        api.lift(ban)
        api.retract(wrong)


def _cost(seconds):
    return ms(seconds) if seconds > 0.01 else f"{1 / seconds:,.0f}/s"


def targets(rig):
    """Every device and compiler version adds a case to an operation."""
    for name, server in rig.stores.items():
        many, one = (fleet.dump(writes.fresh(1_000)) for _ in range(2))
        server.api.push(one.SerializeToString(), workload="one target")
        for version in range(45, 85):
            for entry in many.results:
                entry.version = version
            server.api.push(many.SerializeToString(), workload="many targets")
        own, other = in_turns(21, *(_lookup(server, w) for w in ("many targets", "one target")))
        shown = (ms(own), "on one", ms(other), own / other)
        row(f"1,000 winners of operations on 40 targets, {name}", *shown)


def _lookup(server, workload):
    names = [operation.id for operation in server.api.operations(workload=workload)]
    return lambda: seconds(lambda: server.api.lookup(names, compiler_version="45"))


def tenfold(rig):
    usual, server = (rig.tunebank(f"sqlite:///{rig.folder}/{name}.db") for name in ("1x", "10x"))
    server.fill(100_000, 1_000_000)
    sizes = {usual: range(LOGGED), server: [*range(LOGGED), *range(100_000, 1_000_000)]}
    for what, cost in {
        "Lookups": lambda each: 1 / rig.lookups(each, sizes[each]).rate,
        "Single posts": lambda each: 1 / rig.posts(each.url, each.headers, sizes[each]).rate,
        "Binary log upload": writes.log_seconds,
    }.items():
        before, after = in_turns(5, lambda: cost(usual), lambda: cost(server))
        shown = (_cost(after), "at 1,000,000", _cost(before), after / before, "< 1.5")
        row(f"{what} at 10,000,000 measurements", *shown)

    server.kill()
    server.start()  # so that the peak is this export's
    pulled = []
    took = seconds(lambda: pulled.append(server.api.pull(rig.folder / "all.pb")))
    figure = f"{took:.1f} s, {server.memory_mb():.0f} MB in all processes"
    row(f"Export of {pulled[0].entries:,} winners", figure, goal="< 300 MB")
    work = lambda: server.api.pull(rig.folder / "all.pb", format="xla-cache")  # noqa: E731
    beside_lookups(rig, server, "a million winners export", work, 10)
