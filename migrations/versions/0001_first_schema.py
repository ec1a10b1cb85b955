"""The first schema. It declares its own tables, so that no edit to the models alters it."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
BYTES, FLAG = sa.LargeBinary(), sa.Boolean()


def table(table: str, key: list[str], nullable: list[str], /, **types: Any) -> None:
    columns = [
        sa.Column(n, t, nullable=n in nullable, autoincrement=False) for n, t in types.items()
    ]
    op.create_table(table, *columns, sa.PrimaryKeyConstraint(*key), sqlite_with_rowid=len(key) == 1)


def partial_index(name: str, table: str, column: str, rows: str) -> None:
    op.create_index(
        name, table, [column], sqlite_where=sa.text(rows), postgresql_where=sa.text(rows)
    )


def upgrade() -> None:
    table(
        "state",
        ["id"],
        [],
        id=NUMBER,
        uploads=NUMBER,
        trials=NUMBER,
        operations=NUMBER,
        cases=NUMBER,
        withdrawals=NUMBER,
        revision=NUMBER,
        picks_version=TEXT,
        rulings_version=TEXT,
    )
    table(
        "targets",
        ["id"],
        [],
        id=NUMBER,
        device=TEXT,
        compute_capability=TEXT,
        cudnn_version=TEXT,
        blas_version=TEXT,
        compiler_version=TEXT,
        device_count=TEXT,
    )
    table(
        "algorithms",
        ["id"],
        ["alias"],
        id=NUMBER,
        family=NUMBER,
        alias=NUMBER,
        kind=TEXT,
        type=TEXT,
        data=BYTES,
        workspace_bytes=NUMBER,
        summary=TEXT,
    )
    table("fragments", ["id"], [], id=NUMBER, data=BYTES)
    table(
        "operations",
        ["number"],
        [],
        number=NUMBER,
        id=TEXT,
        kind=TEXT,
        summary=TEXT,
        shape=TEXT,
        convolution=TEXT,
        origin=NUMBER,
        unpooled=FLAG,
        text=TEXT,
    )
    partial_index("operations_by_convolution", "operations", "convolution", "convolution <> ''")
    op.create_index("operations_by_id", "operations", ["id"], unique=True)
    op.create_index("operations_by_kind", "operations", ["kind", "number"])
    partial_index("operations_by_shape", "operations", "shape", "shape <> ''")
    table(
        "uploads",
        ["id"],
        [],
        id=NUMBER,
        identity=TEXT,
        content=TEXT,
        time=NUMBER,
        source=TEXT,
        workload=TEXT,
        job=TEXT,
        name=TEXT,
        token=TEXT,
        retracted=FLAG,
        first_trial=NUMBER,
        last_trial=NUMBER,
        receipt=BYTES,
    )
    op.create_index("uploads_by_identity", "uploads", ["identity"], unique=True)
    partial_index("uploads_by_job", "uploads", "job", "job <> ''")
    op.create_index("uploads_by_source", "uploads", ["source", "id"])
    op.create_index("uploads_by_workload", "uploads", ["workload", "id"])
    table("trials", ["number"], [], number=NUMBER, case_number=NUMBER, upload=NUMBER, data=BYTES)
    op.create_index("trials_by_case", "trials", ["case_number", "number"])
    table(
        "cases",
        ["number"],
        ["verdict", "pick", "bars"],
        number=NUMBER,
        operation=TEXT,
        config=TEXT,
        target=NUMBER,
        kind=TEXT,
        unpooled=FLAG,
        shaken=FLAG,
        revision=NUMBER,
        verdict=BYTES,
        pick=BYTES,
        bars=BYTES,
        evidence=BYTES,
    )
    case = ["operation", "config", "target"]
    if op.get_bind().dialect.name == "sqlite":
        op.create_index("cases_with_verdicts", "cases", [*case, "verdict"])
    else:
        op.create_index("cases_by_operation", "cases", case, unique=True)
    op.create_index("cases_by_target", "cases", ["target", "number"])
    op.create_index("cases_by_revision", "cases", ["revision"])
    partial_index("cases_shaken", "cases", "operation", "shaken = true")
    partial_index("cases_with_bars", "cases", "number", "bars IS NOT NULL")
    table("usage", ["workload", "case_number"], [], workload=TEXT, case_number=NUMBER)
    table(
        "standings",
        ["target", "kind", "family"],
        [],
        target=NUMBER,
        kind=TEXT,
        family=NUMBER,
        algorithm=NUMBER,
        operations=NUMBER,
        wins=NUMBER,
        failures=NUMBER,
        timed=NUMBER,
        log_gap_millionths=NUMBER,
    )
    table(
        "rulings",
        ["id"],
        ["algorithm", "family", "upload"],
        id=NUMBER,
        kind=TEXT,
        scope=TEXT,
        target=BYTES,
        algorithm=NUMBER,
        family=NUMBER,
        after_upload=NUMBER,
        upload=NUMBER,
        envelope=BYTES,
        who=TEXT,
        time=NUMBER,
        reason=TEXT,
        lifted=FLAG,
        retracted=FLAG,
    )
    partial_index("rulings_by_upload", "rulings", "upload", "upload IS NOT NULL")
    table("chunks", ["id"], [], id=TEXT, data=BYTES)
    table(
        "snapshots",
        ["id"],
        [],
        id=TEXT,
        time=NUMBER,
        entries=NUMBER,
        temporary=FLAG,
        basis=BYTES,
        chunks=BYTES,
        starts=BYTES,
    )
    op.create_index("snapshots_by_time", "snapshots", ["time"])
    table(
        "moves",
        ["id"],
        ["parent"],
        id=NUMBER,
        channel=TEXT,
        snapshot=TEXT,
        action=TEXT,
        parent=NUMBER,
        who=TEXT,
        time=NUMBER,
        reason=TEXT,
    )
    op.create_index("moves_by_channel", "moves", ["channel", "id"])
    table("channels", ["name"], [], name=TEXT, move=NUMBER, checked=NUMBER)
    table(
        "jobs",
        ["id"],
        [],
        id=TEXT,
        snapshot=TEXT,
        channel=TEXT,
        selection=BYTES,
        time=NUMBER,
        expires=NUMBER,
    )
    op.create_index("jobs_by_expiry", "jobs", ["expires"])
    op.create_index("jobs_by_snapshot", "jobs", ["snapshot"])
    table(
        "events",
        ["id"],
        [],
        id=NUMBER,
        time=NUMBER,
        who=TEXT,
        action=TEXT,
        subject=TEXT,
        reason=TEXT,
    )
    table(
        "misses",
        ["id"],
        [],
        id=NUMBER,
        operation=TEXT,
        config=TEXT,
        target=BYTES,
        count=NUMBER,
        time=NUMBER,
    )
    table("traffic", ["day"], [], day=NUMBER, hits=NUMBER, misses=NUMBER)
    table("tokens", ["hash"], [], hash=TEXT, name=TEXT, scope=TEXT, time=NUMBER, revoked=FLAG)
    op.execute("INSERT INTO state VALUES (1, 0, 0, 0, 0, 0, 0, '', '')")
