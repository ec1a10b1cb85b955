"""Where a result holds, and which targets a query means."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache

import msgspec

from tunebank import limits
from tunebank.errors import InvalidInput, brief
from tunebank.rules.devices import recognise
from tunebank.rules.ids import content_id, parse_id, show_id

UNKNOWN = "unknown"
LABELS = {
    "device": "device",
    "compute_capability": "compute capability",
    "cudnn_version": "cuDNN",
    "blas_version": "BLAS",
    "compiler_version": "compiler",
    "device_count": "device count",
}

Parts = Mapping[str, str]
"""Target parts that must match. An absent one is free; "" means unknown. `id` is the target's."""


class Target(msgspec.Struct, frozen=True, order=True, cache_hash=True, omit_defaults=True):
    """Each part is in its normal spelling, and empty if unknown."""

    device: str = ""
    compute_capability: str = ""
    cudnn_version: str = ""
    blas_version: str = ""
    compiler_version: str = ""
    device_count: str = ""

    @property
    def id(self) -> int:
        return _id(self)

    def parts(self) -> dict[str, str]:
        """The known parts."""
        return {name: value for name in LABELS if (value := getattr(self, name))}

    def __str__(self) -> str:
        parts = self.parts()
        if recognise(self.device).architecture:  # the device says it already
            parts.pop("compute_capability", None)
        return describe(parts) or "unknown target"


@lru_cache(maxsize=8192)
def _id(target: Target) -> int:
    # Only known parts count, so a part added in a later release changes no stored id.
    return content_id("\0".join(map("=".join, sorted(target.parts().items()))).encode())


def describe(parts: Parts) -> str:
    return ", ".join(
        value if name == "device" and value else f"{LABELS.get(name, 'target')} {value or UNKNOWN}"
        for name, value in parts.items()
    )


def normal_parts(given: Mapping[str, str | None]) -> dict[str, str]:
    """Parts as a user spelled them, made comparable. A device string brings its DNN version."""
    return _normal_parts(tuple(given.items())).copy()


@lru_cache(maxsize=1024)
def _normal_parts(given: tuple[tuple[str, str | None], ...]) -> dict[str, str]:
    parts = {}
    for name, value in given:
        if value is None:
            continue
        if len(value) > limits.LABEL_CHARS or not value.isprintable():
            raise InvalidInput(
                f"{name} {brief(value, 40)!r} must be printable "
                f"and at most {limits.LABEL_CHARS} characters"
            )
        value = value.strip()
        parts[name] = "" if value in (UNKNOWN, "") else _NORMAL.get(name, str)(value)
    if cudnn := recognise(dict(given).get("device") or "").cudnn_version:
        _agree(parts, "cudnn_version", _cudnn_version(cudnn), "the device string")
    return parts


def make_target(stated: Mapping[str, str], given: Parts) -> Target:
    """The target of a payload that states some parts, from an uploader who gave some."""
    parts = normal_parts(stated)
    for name, value in given.items():
        _agree(parts, name, value, "the request")
    if architecture := recognise(parts.get("device", "")).architecture:
        _agree(parts, "compute_capability", _capability(architecture), "the device")
    return Target(**parts)


def matches(target: Target, parts: Parts) -> bool:
    """Exact: a stored unknown matches no given value."""
    return all(_same(name, _part(target, name), value) for name, value in parts.items())


def may_match(target: Target, parts: Parts) -> bool:
    """Whether nothing known tells them apart. Wrong answers spread this far; results never do."""
    return all(
        not value or not _part(target, name) or _same(name, _part(target, name), value)
        for name, value in parts.items()
    )


def codegen_version(compiler_version: str) -> str:
    """The part by which XLA matches an entry: it ignores the options fingerprint."""
    return compiler_version.partition("/")[0]


def same_stack(one: Target, other: Target) -> bool:
    """Whether one job could have reported both."""
    left, right = (
        msgspec.structs.replace(target, compiler_version=codegen_version(target.compiler_version))
        for target in (one, other)
    )
    return may_match(left, right.parts())


def differences(target: Target, parts: Parts) -> list[str]:
    return [name for name, value in parts.items() if not matches(target, {name: value})]


def _part(target: Target, name: str) -> str:
    return show_id(target.id) if name == "id" else getattr(target, name)


def _same(name: str, left: str, right: str) -> bool:
    return left == right or (
        name == "device" and recognise(left).identity == recognise(right).identity
    )


def _agree(parts: dict[str, str], name: str, value: str, speaker: str) -> None:
    if not parts.get(name):
        parts[name] = value
    elif value and not _same(name, parts[name], value):
        raise InvalidInput(
            f"{name} is {parts[name]!r}, but {speaker} says {value!r}: leave one of them out"
        )


def _capability(text: str) -> str:
    if found := re.fullmatch(r"(?:sm_)?(\d{1,3})\.(\d{1,2})[af]?", text) or re.fullmatch(
        r"sm_?(\d{1,2})(\d)[af]?", text
    ):
        return f"{int(found[1])}.{int(found[2])}"
    if found := re.fullmatch(r"(gfx\w+)(:.*)?|(oneapi:.+)", text):
        return found[1] or found[3]
    raise InvalidInput(f"compute_capability {text!r} should look like 9.0, sm_90 or gfx90a")


def _cudnn_version(text: str) -> str:
    found = re.fullmatch(r"(\d{1,9})\.(\d{1,9})(?:\.(\d{1,9}))?", text)
    if not found:
        raise InvalidInput(f"cudnn_version {brief(text)!r} should look like 9.1.0")
    version = ".".join(str(int(number)) for number in found.groups("0"))
    return "" if version == "0.0.0" else version  # what XLA writes when it has no cuDNN


def _device_count(text: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise InvalidInput(f"device_count {text!r} should be a positive number below a billion")
    return text


_NORMAL: dict[str, Callable[[str], str]] = {
    "device": lambda text: recognise(text).name,
    "compute_capability": _capability,
    "cudnn_version": _cudnn_version,
    "device_count": _device_count,
    "id": lambda text: show_id(parse_id(text, "target")),
}
