"""One request and its answer: encodings, the body, and who is asking."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import lru_cache
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import parse_qsl, unquote

import msgspec
from fastapi import Depends, Request, Response
from google.protobuf.message import Message

from tunebank import limits, protocol
from tunebank.errors import (
    InvalidInput,
    NotAcceptable,
    TooLarge,
    Unavailable,
    UnsupportedMedia,
    brief,
)
from tunebank.http.access import Caller
from tunebank.http.service import Service
from tunebank.http.views import Views
from tunebank.messages import codec
from tunebank.messages.codec import Encoding
from tunebank.protocol import FILE, JSON, PROTOBUF, TEXT
from tunebank.store.events import Act

IN_MEMORY_BYTES = 16 << 10
_MOST_SPOOLED_BYTES = 8 * limits.BODY_BYTES
_SILENCE_SECONDS = 60
_ENCODINGS: dict[str, Encoding | None] = {
    JSON: "json",
    PROTOBUF: "binary",
    "application/protobuf": "binary",
    "application/vnd.google.protobuf": "binary",
    "text/x-protobuf": "text",
    "application/x-protobuf-text": "text",
    # These say nothing of the content. The form type is curl's default.
    **dict.fromkeys(("", TEXT, FILE, "application/x-www-form-urlencoded")),
    **dict.fromkeys(("application/gzip", "application/x-gzip")),
}


@lru_cache(maxsize=256)
def negotiate(accept: str, offers: tuple[str, ...] = (JSON, PROTOBUF)) -> str:
    """The offer that `accept` likes best: by weight, then by precision, then the first."""
    wishes = {}
    for item in (accept.strip() or "*/*").lower().split(","):
        media, *options = (part.strip() for part in item.split(";"))
        weight = next((option[2:] for option in options if option.startswith("q=")), "1")
        media = PROTOBUF if _ENCODINGS.get(media) == "binary" else media
        wishes[media] = float(weight) if weight.replace(".", "", 1).isdecimal() else 1.0

    def liking(offer: str) -> tuple[float, int]:
        patterns = ("*/*", offer.partition("/")[0] + "/*", offer)
        return next(
            ((wishes[p], i) for i, p in reversed([*enumerate(patterns)]) if p in wishes), (0, 0)
        )

    if not liking(best := max(offers, key=liking))[0]:
        raise NotAcceptable(f"this route answers with {' or '.join(offers)}")
    return best


def encode(message: Message, media: str) -> bytes:
    if media == JSON:
        return msgspec.json.encode(codec.to_json(message))
    return codec.to_text(message).encode() if media == TEXT else message.SerializeToString()


def query_pairs(query: bytes) -> dict[str, str]:
    try:
        pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError as error:
        raise InvalidInput("the query string is not UTF-8") from error
    if len(found := dict(pairs)) < len(pairs):
        names = [name for name, _ in pairs]
        repeated = next(name for name in found if names.count(name) > 1)
        raise InvalidInput(f"the parameter {brief(repeated, 60)!r} is given twice: give it once")
    return found


class Body(NamedTuple):
    """A small body is held, and a large one lies in a file, from which a helper can read it."""

    held: bytes
    path: str | None
    size: int

    def read(self) -> bytes:
        return Path(self.path).read_bytes() if self.path else self.held


class Exchange:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.service: Service = request.scope["service"]
        self.caller: Caller = request.scope["caller"]

    def accepts(self, *offers: str) -> str:
        return negotiate(self.request.headers.get("accept", ""), offers or (JSON, PROTOBUF))

    @property
    def address(self) -> str:
        host = self.request.client.host if self.request.client else ""
        return brief(host, 64) if host and host.isprintable() else "unknown"

    def act(self, reason: str) -> Act:
        """A token's name is known to be true. What the client says of its user is added to it."""
        user = unquote(self.request.headers.get(protocol.USER_HEADER, ""))
        user = brief(user, 100) if user.isprintable() else ""
        if self.caller.token:
            return Act(self.caller.token + f" ({user})" * bool(user), reason)
        return Act(user or self.address, reason)

    async def answer(self, view: Callable[[Views], Message]) -> Response:
        """With what `view` reads from the store."""
        media = self.accepts()
        content = await self.service.read(lambda tx: encode(view(Views(tx, media != JSON)), media))
        return Response(content, media_type=media)

    @property
    def encoding(self) -> Encoding | None:
        """None if the content must tell."""
        headers = self.request.headers
        if (coding := headers.get("content-encoding", "identity").lower()) not in (
            "identity",
            "gzip",
        ):
            raise UnsupportedMedia(f"Content-Encoding {brief(coding, 60)!r} is not read: use gzip")
        media = headers.get("content-type", "").partition(";")[0].strip().lower()
        if media not in _ENCODINGS:
            raise UnsupportedMedia(
                f"Content-Type {brief(media, 60)!r} is not read: send the bare body as "
                f"{PROTOBUF}, {JSON}, {TEXT} or {FILE}"
            )
        return _ENCODINGS[media]

    @asynccontextmanager
    async def body(self, limit: int, in_memory: int = IN_MEMORY_BYTES) -> AsyncIterator[Body]:
        refusal = f"the body may have {limit:,} bytes: split it"
        if int(self.request.headers.get("content-length", 0)) > limit:
            raise TooLarge(refusal)
        service, held, size, spooled, file = self.service, [], 0, 0, None
        try:
            try:
                async for piece in self._pieces():
                    if (size := size + len(piece)) > limit:
                        raise TooLarge(refusal)
                    held.append(piece)
                    if size > in_memory:
                        if service.spooled_bytes > _MOST_SPOOLED_BYTES:
                            raise Unavailable("too many uploads are under way: try again shortly")
                        file = file or tempfile.NamedTemporaryFile(  # noqa: SIM115
                            prefix="tunebank-body-", buffering=0
                        )
                        service.spooled_bytes += size - spooled
                        spooled, rest, held = size, memoryview(b"".join(held)), []
                        while rest:
                            rest = rest[os.write(file.fileno(), rest) :]
            except TimeoutError as error:
                raise InvalidInput("the body stopped arriving") from error
            except OSError as error:
                raise Unavailable(
                    f"the body can't be held ({error.strerror}): try again"
                ) from error
            yield Body(b"".join(held), file.name if file else None, size)
        finally:
            service.spooled_bytes -= spooled
            if file:
                file.close()

    async def _pieces(self) -> AsyncIterator[bytes]:
        stream = self.request.stream()
        while True:
            async with asyncio.timeout(_SILENCE_SECONDS):
                piece = await anext(stream, b"")
            if not piece:
                return
            yield piece


async def _exchange(request: Request) -> Exchange:
    query_pairs(request.scope["query_string"])
    return Exchange(request)


This = Annotated[Exchange, Depends(_exchange)]
