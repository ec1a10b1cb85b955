"""The file formats. A new one is one module, and a line here."""

from tunebank.formats import xla_cache, xla_denylist, xla_logs, xla_profiles, xla_results
from tunebank.formats.base import Format, Writer
from tunebank.formats.reading import Reading
from tunebank.messages.files_pb2 import XlaFile


def _read_both(file: XlaFile, reading: Reading) -> None:
    xla_results.read_entries(file.results, "results", file.version, reading)
    xla_cache.read_entries(file.entries, reading)


_BOTH = Format(
    "xla",
    XlaFile,
    lambda file: bool(file.version) and any(map(xla_cache.is_entry, file.entries[:8])),
    _read_both,
)

FORMATS = {
    format.name: format
    for format in (
        xla_results.FORMAT,
        xla_cache.FORMAT,
        xla_cache.ENTRY,
        _BOTH,
        xla_logs.LOGS,
        xla_logs.LOG,
        xla_logs.RESULT,
        xla_profiles.FORMAT,
        xla_denylist.FORMAT,
    )
}
NAMEABLE = (xla_logs.LOGS, xla_logs.LOG, xla_logs.RESULT)
"""Those whose operation the uploader may name. The others bring their own keys."""

EXPORTS: dict[str, tuple[Writer, ...]] = {
    "xla": (xla_results.WRITER, xla_cache.WRITER),
    xla_results.NAME: (xla_results.WRITER,),
    xla_cache.NAME: (xla_cache.WRITER,),
}
