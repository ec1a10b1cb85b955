import gzip
import resource
import socket

import httpx2
import pytest

from support.payloads import dump, gemm, log
from tunebank import AutotuneResult, InvalidInput, TooLarge, limits
from tunebank.messages import wire


def nested_anys(depth):
    data = gemm(1).SerializeToString()
    for _ in range(depth):
        packed = wire.delimited(1, b"type.googleapis.com/xla.AutotuneResult") + wire.delimited(
            2, data
        )
        data = wire.delimited(19, wire.delimited(2, packed))
    return data


def test_input_past_a_limit_is_refused_under_a_memory_cap(serve, sqlite):
    server = serve(
        sqlite, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    )
    zeros = gzip.compress(bytes(64 * limits.MIB), 1)
    shapes = b"instr { [type.googleapis.com/xla.ShapeProto] { " + b"tuple_shapes { " * 50_000
    for body, status, words in (
        (zeros * 64, 413, "after gunzip"),
        (gzip.compress(b"\x08\x03" + b"\x22\x00" * 100_000_000, 1), 413, "memory"),
        (b"[" * 200_000, 422, "nested"),
        (shapes, 422, "deep"),
        (wire.delimited(2, nested_anys(500)), 422, "nested"),
        (dump({"x" * (limits.OPERATION_TEXT_CHARS + 1): gemm(1)}), 413, "characters"),
        (
            log(AutotuneResult(other={"name": "x" * limits.CONFIG_BYTES})).SerializeToString(),
            413,
            "algorithm",
        ),
    ):
        response = httpx2.post(f"{server.url}/v1/uploads", content=body, timeout=120)
        assert (response.status_code, words in response.text) == (status, True), response.text
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(
            b"POST /v1/uploads HTTP/1.1\r\nHost: localhost\r\nContent-Length: 300000000\r\n\r\n"
        )
        assert connection.recv(12) == b"HTTP/1.1 413"
    endless = (bytes(limits.MIB) for _ in range(3))
    assert (
        httpx2.post(
            f"{server.url}/v1/configs/gpu-backend?operation=op", content=endless
        ).status_code
        == 413
    )
    assert server.client().store_result("op", gemm(1)).upload == 1


def test_counts_and_lengths(client, http, monkeypatch):
    longest = "".join(chr(0x4E00 + n * 7 % 5000) for n in range(limits.OPERATION_ID_BYTES // 3))
    assert client.store_result(longest, gemm(1)).stored == 1
    for call in (
        lambda: client.store_result(longest + "xxx", gemm(1)),
        lambda: client.store_result("op", gemm(1), source="s" * 257),
        lambda: client.store_result("op", gemm(1), device="a\0b"),
        lambda: client.store_result("op", AutotuneResult(gemm={}, run_time={"seconds": 2**62})),
        lambda: client.push(dump({"a\0b": gemm(1)})),
        lambda: list(client.uploads(limit=limits.PAGE_SIZE + 1)),
    ):
        with pytest.raises(InvalidInput):
            call()
    too_many = {"operations": ["op"] * (limits.LOOKUPS + 1)}
    assert http.post("/v1/lookups", json=too_many).status_code == 413
    assert len(client.lookup(too_many["operations"])) == limits.LOOKUPS + 1
    monkeypatch.setattr(limits, "MEASUREMENTS", 2)
    with pytest.raises(TooLarge):
        client.store_log(log(gemm(1), gemm(2), gemm(3)), "op")
