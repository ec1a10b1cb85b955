"""What must not grow with the store."""

import random
from contextlib import closing

from support.payloads import dump, gemm
from tunebank.formats.uploads import Submission, read_upload
from tunebank.store import checkpoints, database, uploads
from tunebank.store.migrate import open_store


def write(store, entries, source="host"):
    return uploads.add(store, [read_upload(dump(entries), Submission(source=source))])[0]


def test_sqlites_log_stays_short_under_writes_that_never_pause(sqlite, tmp_path, monkeypatch):
    for module in (checkpoints, database):
        monkeypatch.setattr(module, "LOG_BYTES", 256 << 10)
    rng, log, sizes = random.Random(0), tmp_path / "tunebank.db-wal", []
    with closing(open_store(sqlite)) as store:
        ready = [
            read_upload(dump({rng.randrange(1, 10**6): gemm(1, 5)}), Submission(source=str(n)))
            for n in range(1500)
        ]
        for upload in ready:
            uploads.add(store, [upload])
            sizes.append(log.stat().st_size)
    # Each commit adds more than 50 kB.
    assert max(sizes) < 50_000 * len(ready) / 2
    with closing(open_store(sqlite)) as store, store.read() as tx:
        assert tx.state.uploads == len(ready)


def test_postgresql_keeps_to_its_indexes_when_tables_were_small_at_first(postgres):
    url = postgres.new_database()
    with closing(open_store(url)) as store:
        write(store, {8: gemm(1)})
        postgres.execute("ANALYZE", url.rpartition("/")[2])

        def scans():
            with store.engine.connect() as connection:
                connection.exec_driver_sql("SELECT pg_stat_force_next_flush()")
                return connection.exec_driver_sql(
                    "SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE relname <> 'state'"
                ).scalar()

        before = [scans() for _ in range(3)][-1]
        for n in range(30):
            write(store, {8: gemm(1, 5), 9 + n: gemm(1, 5)}, source=str(n))
        assert [scans() for _ in range(3)][-1] == before
