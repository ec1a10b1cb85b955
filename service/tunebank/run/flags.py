"""The command's environment: our flags beside the user's."""

import re
from collections.abc import Mapping
from pathlib import Path

from tunebank.errors import InvalidInput

# Below the usual limit of 1024 open files, and far above what a starting process has open.
RUN_DESCRIPTOR, OWN_DESCRIPTOR = 730, 731
DUMP, LOG = "dump.pb", "log.txt"

_JAX_CACHES = "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES"
_REVIVES = "a per-fusion cache can bring back an algorithm that was withdrawn"
_LOADS = "tunebank run loads the fleet's results (push that file once instead)"
_TAKEN = {
    r"xla_(gpu_)?load_autotune_(results|cache)_from": _LOADS,
    r"xla_(gpu_)?dump_autotune_(results|cache|logs)_to": "tunebank run collects that file",
    r"xla_(gpu_)?(per_fusion_autotune|(experimental_)?autotuner?)_cache_dir": _REVIVES,
}
_DETERMINISTIC = r"--xla_gpu_(deterministic_ops|exclude_nondeterministic_ops)(=(true|1))?(\s|$)"


def users_flags(environment: Mapping[str, str]) -> str:
    """Raises InvalidInput for one that can't be honoured together with ours."""
    flags = environment.get("XLA_FLAGS", "").strip()
    if flags and not flags.startswith("-"):  # XLA takes that for a file of flags
        flags = Path(flags).read_text().strip()
    for pattern, why in _TAKEN.items():
        if found := re.search(rf"(--{pattern})=(?![\"']{{2}})\S", flags):
            raise InvalidInput(f"XLA_FLAGS sets {found[1]}, but {why}: remove the flag")
    if re.search(r"\ball\b|per_fusion", environment.get(_JAX_CACHES, "")):
        raise InvalidInput(f"{_JAX_CACHES} is on, but {_REVIVES}: unset it")
    return flags


def picks_untimed(flags: str) -> bool:
    """Told to be deterministic, XLA takes the first candidate, which is no evidence of speed."""
    return bool(re.search(_DETERMINISTIC, flags))


def environment(
    base: Mapping[str, str], run: Path, loaded: str | None, retune: bool
) -> dict[str, str]:
    flags = [
        users_flags(base),
        f"--xla_gpu_dump_autotune_results_to=/proc/self/fd/{OWN_DESCRIPTOR}/{DUMP}",
        f"--xla_gpu_dump_autotune_logs_to=/proc/self/fd/{OWN_DESCRIPTOR}/{LOG}",
        loaded and f"--xla_gpu_load_autotune_results_from=/proc/self/fd/{RUN_DESCRIPTOR}/{loaded}",
    ]
    hook = str(Path(__file__).with_name("hook"))
    added = {
        "XLA_FLAGS": " ".join(filter(None, flags)),
        "PYTHONPATH": ":".join(filter(None, (hook, base.get("PYTHONPATH")))),
        "TUNEBANK_RUN": f"{RUN_DESCRIPTOR}:{OWN_DESCRIPTOR}:{run}",
    }
    if retune:  # a cached executable is not compiled, and so not tuned
        added["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    return {_JAX_CACHES: "none", **base, **added}
