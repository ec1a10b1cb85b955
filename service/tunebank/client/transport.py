"""Requests, retries, and problem documents back into errors."""

import getpass
import os
import random
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

import httpx2
from google.protobuf.message import DecodeError, Message

from tunebank import protocol
from tunebank.errors import InvalidInput, TunebankError, Unavailable

T = TypeVar("T")
M = TypeVar("M", bound=Message)
Parameters = Mapping[str, Any]
_ERRORS = {status: error for error, status in protocol.STATUS_OF.items()}
_ERRORS |= dict.fromkeys((429, 502, 504), Unavailable)
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_CONNECT_SECONDS = 5.0


class Transport:
    def __init__(
        self,
        url: str | None,
        token: str | None,
        timeout: float,
        retries: int,
        http: httpx2.Client | None,
    ) -> None:
        url = url or os.environ.get("TUNEBANK_URL") or f"http://127.0.0.1:{protocol.DEFAULT_PORT}"
        try:
            parsed = httpx2.URL(url if "://" in url else f"http://{url}")
        except httpx2.InvalidURL:
            parsed = httpx2.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise InvalidInput("the service's URL should look like http://host:8000")
        self.url = str(parsed.copy_with(userinfo=b"")).rstrip("/")
        self.timeout = timeout
        self.retries = retries
        self._headers = {
            "Accept": protocol.PROTOBUF,
            protocol.USER_HEADER: quote(os.fsencode(user()), "@"),
        }
        if token := (token or os.environ.get("TUNEBANK_TOKEN", "")).strip():
            if not (token.isascii() and token.isprintable()):
                raise InvalidInput("the token has characters that no token has")
            self._headers["Authorization"] = f"Bearer {token}"
        # Loading certificates takes longer than a lookup, and plain HTTP has no use for them.
        self._http = http or httpx2.Client(verify=parsed.scheme == "https")

    def close(self) -> None:
        self._http.close()

    def call(
        self,
        method: str,
        path: str,
        parameters: Parameters,
        answer: type[M],
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> M:
        data = self.send(method, path, parameters, httpx2.Response.read, body, headers)
        try:
            return answer.FromString(data)
        except DecodeError as error:
            raise TunebankError(f"{self.url} did not answer as Tunebank does") from error

    def pages(self, path: str, parameters: Parameters, answer: type[Message]) -> Iterator[Any]:
        """The items of a list, which are its first field."""
        cursor, field = "", answer.DESCRIPTOR.fields[0].name
        while True:
            page: Any = self.call(
                "GET", path, {"limit": 500, **parameters, "cursor": cursor}, answer
            )
            yield from getattr(page, field)
            if not (cursor := page.next_cursor):
                return

    def send(
        self,
        method: str,
        path: str,
        parameters: Parameters,
        consume: Callable[[httpx2.Response], T],
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> T:
        """Retries what is safe to repeat: reads, and uploads, which the service recognises.

        A change without a body, such as a rollback, is retried only if it never left.
        """
        repeatable = method == "GET" or body is not None
        request = self._http.build_request(
            method,
            f"{self.url}/v1{path}",
            params={name: value for name, value in parameters.items() if value is not None},
            content=body,
            headers={**self._headers, **(headers or {})},
            timeout=httpx2.Timeout(self.timeout, connect=min(self.timeout, _CONNECT_SECONDS)),
        )
        for attempt in range(self.retries):
            try:
                return self._once(request, consume)
            except Unavailable as error:
                if not (repeatable or isinstance(error.__cause__, _NEVER_SENT)):
                    raise
                pause = error.details.get("retry_after") or min(0.2 * 2**attempt, 5)
                time.sleep(pause * random.uniform(0.5, 1.5))
        return self._once(request, consume)

    def _once(self, request: httpx2.Request, consume: Callable[[httpx2.Response], T]) -> T:
        try:
            response = self._http.send(request, stream=True)
            try:
                if response.status_code in (200, 304):
                    return consume(response)
                response.read()
                raise self._error(response)
            finally:
                response.close()
        except httpx2.RequestError as error:
            reason = str(error) or type(error).__name__
            raise Unavailable(
                f"no answer from {self.url} ({reason}): start the service, or set TUNEBANK_URL"
            ) from error

    def _error(self, response: httpx2.Response) -> TunebankError:
        status, details = response.status_code, {}
        with suppress(ValueError):
            if response.headers.get("content-type") == protocol.PROBLEM:
                details = response.json()
        with suppress(ValueError):
            details["retry_after"] = min(abs(int(response.headers.get("retry-after", ""))), 10)
        message = details.get("detail") or f"{self.url} answered {status} {response.reason_phrase}"
        return _ERRORS.get(status, TunebankError)(message, details)


def user() -> str:
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):  # a container's user may have no name
        return socket.gethostname()
