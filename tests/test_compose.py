"""The Docker files, without a Docker engine: linted, and their commands run as plain processes."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from conftest import require
from support.payloads import gemm
from support.servers import ROOT, answers, environment, free_port, wait_until
from tunebank import Client, Unauthorized

DOCKER = ROOT / "docker"
BIN = Path(sys.executable).parent
SERVICES = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]
HEALTH_CHECK, SERVE = map(
    json.loads, re.findall(r"CMD (\[.*\])", (DOCKER / "Dockerfile").read_text())
)


def test_hadolint_and_compose_accept_the_files():
    subprocess.run([BIN / "hadolint", DOCKER / "Dockerfile"], check=True)
    command = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    require(shutil.which(command[0]), "docker compose")
    config = subprocess.check_output([*command, "-f", DOCKER / "compose.yaml", "config"], text=True)
    assert "POSTGRES_PASSWORD:" not in config
    assert [name for name, s in yaml.safe_load(config)["services"].items() if "ports" in s] == [
        "proxy"
    ]


def test_the_topology_works_as_plain_processes(postgres, serve, tmp_path):
    haproxy = shutil.which("haproxy") or shutil.which("haproxy", path="/usr/sbin")
    require(haproxy, "haproxy")
    subprocess.run([haproxy, "-c", "-q", "-f", DOCKER / "haproxy.cfg"], check=True)

    def local(text):
        text = text.replace("postgres:5432", f"127.0.0.1:{postgres.port}").replace(
            "0.0.0.0", "127.0.0.1"
        )
        return re.sub(r"^/(secrets|token)|\$\{\w+:-(.*)\}", lambda m: m[2] or str(tmp_path), text)

    variables = {name: local(value) for name, value in SERVICES["replica"]["environment"].items()}
    variables["PATH"] = f"{BIN}:{DOCKER}:{environment()['PATH']}"

    def step(name):
        subprocess.run(
            list(map(local, SERVICES[name]["command"])), env=environment(**variables), check=True
        )

    step("password")
    password = (tmp_path / "password").read_text()
    postgres.execute(f"CREATE ROLE tunebank LOGIN PASSWORD '{password}'")
    postgres.execute("CREATE DATABASE tunebank OWNER tunebank")
    rules = postgres.folder / "data/pg_hba.conf"
    rules.write_text("host all tunebank 127.0.0.1/32 md5\n" + rules.read_text())
    postgres.execute("SELECT pg_reload_conf()")
    step("migrate")
    token = (tmp_path / "admin").read_text()
    for again in ("password", "migrate"):
        step(again)
    assert (
        len(password),
        (tmp_path / "password").read_text(),
        (tmp_path / "admin").read_text(),
    ) == (64, password, token)

    replicas = [serve(None, command=list(map(local, SERVE)), **variables) for _ in range(2)]
    subprocess.run(
        HEALTH_CHECK, env=environment(**variables, TUNEBANK_PORT=replicas[0].port), check=True
    )
    port = free_port()
    listed = "\n".join(f"server r{r.port} 127.0.0.1:{r.port}" for r in replicas)
    config = re.sub(r"server-template.*", listed, (DOCKER / "haproxy.cfg").read_text())
    (tmp_path / "proxy.cfg").write_text(
        config.replace("bind :8000", f"bind 127.0.0.1:{port}").replace("8000\n", "100\n")
    )
    proxy = subprocess.Popen([haproxy, "-db", "-f", tmp_path / "proxy.cfg"])
    try:
        wait_until(lambda: answers(f"http://127.0.0.1:{port}/readyz"))
        client = Client(f"http://127.0.0.1:{port}", token)
        for number in range(4):
            client.store_result(f"op{number}", gemm(number))
        assert all('"/v1/results"' in replica.log.read_text() for replica in replicas)
        replicas[0].kill()
        assert [client.best(f"op{n}").result.gemm.algorithm for n in range(4)] == [0, 1, 2, 3]
        with pytest.raises(Unauthorized):
            Client(f"http://127.0.0.1:{port}").best("op0")
    finally:
        proxy.kill()
        proxy.wait()
