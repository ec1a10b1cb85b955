"""Routes that store measurements."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response

from tunebank import limits
from tunebank.errors import Conflict, InvalidInput, TooLarge
from tunebank.formats import xla_logs
from tunebank.formats.uploads import Submission, gunzip, read_upload
from tunebank.http import metrics, params, views
from tunebank.http.exchange import IN_MEMORY_BYTES, Body, Exchange, This, encode
from tunebank.http.openapi import gives, takes
from tunebank.messages import api_pb2 as api
from tunebank.messages.autotuning_pb2 import AutotuneResult, AutotuningLog
from tunebank.messages.codec import Encoding
from tunebank.protocol import JSON
from tunebank.rules.model import Upload
from tunebank.store import uploads
from tunebank.store.database import Store
from tunebank.store.receipts import Receipt

router = APIRouter(prefix="/v1", tags=["store"])
Reader = Callable[[bytes, Submission], Upload]
IdempotencyKey = Annotated[
    str | None,
    Header(description="Identifies the upload in place of its content, among those of its source."),
]


@router.post("/results", responses=gives(api.Receipt), openapi_extra=takes(AutotuneResult))
async def store_result(
    x: This, p: Annotated[params.WriteResult, Query()], idempotency_key: IdempotencyKey = None
) -> Response:
    """Store one `AutotuneResult`."""
    return await receive(x, submission(x, p, idempotency_key, x.encoding, xla_logs.RESULT.name), p)


@router.post("/logs", responses=gives(api.Receipt), openapi_extra=takes(AutotuningLog))
async def store_log(
    x: This, p: Annotated[params.WriteLog, Query()], idempotency_key: IdempotencyKey = None
) -> Response:
    """Store one `AutotuningLog`. Without `operation`, its id is derived from `instr`."""
    return await receive(x, submission(x, p, idempotency_key, x.encoding, xla_logs.LOG.name), p)


@router.post("/uploads", responses=gives(api.Receipt), openapi_extra=takes())
async def store_file(
    x: This, p: Annotated[params.WriteFile, Query()], idempotency_key: IdempotencyKey = None
) -> Response:
    """Store any supported file: binary, text or JSON, gzipped or not."""
    _ = x.encoding  # refuses what can't be read, but a file's own content says how it is encoded
    return await receive(x, submission(x, p, idempotency_key, None, p.format), p)


def submission(
    x: Exchange,
    p: params.WriteResult | params.WriteLog,
    idempotency_key: str | None,
    encoding: Encoding | None,
    format: str | None,
) -> Submission:
    if idempotency_key is not None and not 0 < len(idempotency_key) <= limits.LABEL_CHARS:
        raise InvalidInput(f"Idempotency-Key must have 1 to {limits.LABEL_CHARS} characters")
    return Submission(
        source=p.source or x.address,
        target=p.parts(),
        operation=p.operation,
        workload=p.workload,
        job=p.job,
        format=format,
        encoding=encoding,
        idempotency_key=idempotency_key,
        name=p.name,
        token=x.caller.token,
    )


async def receive(
    x: Exchange,
    said: Submission,
    p: params.Write,
    read: Reader = read_upload,
    limit: int = limits.BODY_BYTES,
) -> Response:
    """A small body is parsed here and shares a commit with others. A large one goes to a helper."""
    media, service = x.accepts(), x.service
    async with x.body(limit) as body:
        if (data := _if_small(body)) is None:
            receipt = await service.writers.run(
                _ingest, partial(_read, read, body, said), p.dry_run
            )
        elif p.dry_run:
            receipt = await service.quickly(uploads.rehearse, read(data, said))
        else:
            receipt = await service.commits.submit(read(data, said))
    if isinstance(receipt, Conflict):
        raise receipt
    metrics.count_upload(receipt)
    return Response(encode(views.receipt(receipt, media != JSON), media), media_type=media)


def _if_small(body: Body) -> bytes | None:
    if not body.path:
        with suppress(TooLarge, InvalidInput):
            return gunzip(body.held, IN_MEMORY_BYTES)
    return None


def _read(read: Reader, body: Body, said: Submission) -> Upload:
    return read(body.read(), said)


def _ingest(store: Store, read: Callable[[], Upload], dry_run: bool) -> Receipt | Conflict:
    return uploads.rehearse(store, read()) if dry_run else uploads.add(store, [read()])[0]
