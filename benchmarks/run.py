"""`make bench`: one run that prints a table of ratios. ONLY="lookups posts" narrows it."""

import os
import platform
import re
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import quality
import reads
import scale
import writes
from rig import Rig, row
from support.postgres import Postgres

# Reads first, and then the writes that add least, so that the store stays near its seeded size.
PARTS = {
    part.__name__: part
    for part in (
        *(reads.lookups, reads.batches, reads.exports, reads.run, scale.routes),
        *(writes.posts, writes.parsing, writes.history, writes.uploads),
        *(scale.busy, scale.ruled, scale.targets, scale.tenfold, quality.quality),
    )
}


def main():
    chosen = sys.argv[1:] or list(PARTS)
    if unknown := set(chosen) - set(PARTS):
        sys.exit(f"no part {', '.join(unknown)}: choose from {', '.join(PARTS)}")
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(
        f"{os.cpu_count()} cores of {processor and processor[1]}, Python {platform.python_version()}\n"
    )
    with tempfile.TemporaryDirectory(prefix="tunebank-bench-") as folder, ExitStack() as stack:
        rig = Rig(Path(folder), stack)
        if chosen != ["quality"]:
            rig.postgres = postgres = Postgres()
            stack.callback(postgres.close)
            rig.stores["SQLite"] = rig.tunebank(f"sqlite:///{folder}/tunebank.db")
            rig.stores["PostgreSQL"] = rig.tunebank(postgres.new_database())
            postgres.execute("VACUUM ANALYZE", "test_0")  # as autovacuum would, within a minute
        row("Work", "Tunebank", "Beside", "Theirs", "Ratio", "Goal")
        row(*["---"] * 6)
        for name in chosen:
            PARTS[name](rig)


if __name__ == "__main__":
    main()
