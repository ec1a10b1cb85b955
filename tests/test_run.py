"""`tunebank run`, with a stand-in for XLA."""

import json
import os
import pty
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.payloads import WRONG, dump, gemm
from support.servers import ROOT, TUNEBANK, environment, free_port, wait_until
from tunebank import InvalidInput
from tunebank.run import launch, workspace

XLA = [sys.executable, str(ROOT / "tests/support/stand_in.py")]
SHELL_XLA = " ".join(XLA)


@pytest.fixture
def run(server):
    def call(*arguments, options=(), **variables):
        done = server.cli("run", *options, "--", *arguments, **variables)
        done.summary = done.stderr.splitlines()[-1]
        done.report = json.loads(done.stdout) if done.stdout.count('{"used"') == 1 else None
        return done

    return call


def test_a_cold_run_gives_its_results_and_a_warm_one_adds_no_votes(server, run, tmp_path):
    client = server.client()
    client.push(dump({32: gemm(7)}, version=0))
    assert run(*XLA, "8=2", "32").summary == "tunebank: loaded 1, newly tuned 1, pushed 1"
    warm, again = (run(*XLA, "8=3", "32", TUNEBANK_SOURCE=host) for host in "bc")
    assert warm.summary == "tunebank: loaded 2, newly tuned 0, pushed 0"
    assert warm.report == again.report
    assert warm.report["used"] == {"8": 2, "32": 7}
    log, pushed, _ = client.uploads()
    assert (pushed.workload, pushed.receipt.votes, log.receipt.timed) == ("stand_in", 1, 2)
    assert log.receipt.targets == pushed.receipt.targets
    assert run(*XLA, "8=3", options=["--retune"]).report["used"] == {"8": 3}
    for path in (tmp_path / "cache").rglob("*"):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077 or path.is_file()
    assert not list((tmp_path / "cache").glob("*/runs/*"))


def test_another_teams_job_does_not_change_the_file(server, run):
    server.client().push(dump({8: gemm(1)}), workload="stand_in")
    before = run(*XLA).report
    run(*XLA, "16", options=["--workload", "theirs"])
    assert run(*XLA).report == before
    assert "loaded 2" in run(*XLA, options=["--all-workloads"]).summary


def test_eight_ranks_on_one_host_share_flags_and_keep_their_files_apart(server, run):
    def rank(number):
        slurm = {
            "SLURM_CLUSTER_NAME": "c",
            "SLURM_JOB_ID": 7,
            "SLURM_STEP_ID": 0,
            "SLURM_NTASKS": 8,
        }
        return run(*XLA, "4", *(str(100 * number + n) for n in range(10, 15)), **slurm)

    with ThreadPoolExecutor(8) as pool:
        ranks = list(pool.map(rank, range(8)))
    assert {done.summary for done in ranks} == {"tunebank: loaded 0, newly tuned 6, pushed 6"}
    assert len({done.report["flags"] for done in ranks}) == 1
    client = server.client()
    assert [job.id for job in client.jobs()] == ["slurm:c:7:0"]
    assert [a.winner.votes for a in client.lookup(o.id for o in client.operations())] == [1] * 41


def test_subprocesses_and_their_own_sitecustomize_work(run, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = True")
    script = f"""
import sitecustomize, subprocess
assert sitecustomize.MINE
children = [subprocess.Popen({XLA} + [size]) for size in ("8", "16")]
children.append(subprocess.Popen("{SHELL_XLA} 32", shell=True))
raise SystemExit(max(child.wait() for child in children))
"""
    assert run(sys.executable, "-c", script, PYTHONPATH=tmp_path).summary.endswith(
        "tuned 3, pushed 3"
    )


def test_streams_and_status_pass_through_and_a_failed_command_still_pushes(run):
    done = run(
        "sh",
        "-c",
        f"{SHELL_XLA} 8 >/dev/null; cat; echo oops >&2; exit 42",
        stdin="in",
        check=False,
    )
    assert (done.returncode, done.stdout) == (42, "in")
    assert done.stderr == "oops\ntunebank: loaded 0, newly tuned 1, pushed 1\n"
    assert run("no-such-program", check=False).returncode == 127
    assert run("sh", "-c", "kill -9 $$", check=False).returncode == 137


def start(server, tmp_path, script, **options):
    variables = environment(TUNEBANK_URL=server.url, TUNEBANK_CACHE_DIR=tmp_path / "cache")
    command = [TUNEBANK, "run", "--", "sh", "-c", script]
    return subprocess.Popen(
        command, env=variables, stdout=subprocess.PIPE, text=True, start_new_session=True, **options
    )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_stopped_command_loses_nothing(server, run, tmp_path, number, send):
    process = start(server, tmp_path, f"{SHELL_XLA} 8; echo $$; exec sleep 60")
    process.stdout.readline()
    child = int(process.stdout.readline())
    send(process.pid, number)
    assert process.wait(30) == -number
    if number == signal.SIGKILL:
        if send is os.kill:
            assert "earlier run" not in run("true").stderr  # its command lives on
            os.kill(child, number)
        wait_until(lambda: "pushed 1 result of an earlier run" in run("true").stderr)
    assert len(list(server.client().operations())) == 1


def test_ctrl_c_reaches_the_command_once(server, tmp_path):
    counter = (
        "import signal; signal.pthread_sigmask(0, [2]); print(flush=True); signal.sigwait([2]);"
        "print('again' if signal.sigtimedwait([2], 1) else 'once')"
    )
    terminal, inside = pty.openpty()
    name = os.ttyname(inside)
    process = start(
        server,
        tmp_path,
        f'exec {sys.executable} -c "{counter}"',
        preexec_fn=lambda: os.open(name, os.O_RDWR),
    )
    process.stdout.readline()
    os.write(terminal, b"\x03")
    assert (process.stdout.read(), process.wait(30)) == ("once\n", 0)


def test_with_the_service_down_it_starts_from_the_last_file_and_keeps_its_results(server, run):
    server.client().push(dump({8: gemm(5)}))
    run(*XLA)
    server.kill()
    offline = run(*XLA, "8", "16")
    assert offline.report["used"] == {"8": 5, "16": 1}
    assert "Starting with the last pulled results" in offline.stderr
    assert offline.summary.endswith("newly tuned 1, pushed 0")
    server.start()
    assert "pushed 1 result of an earlier run" in run("true").stderr
    assert "earlier" not in run("true").stderr


def test_a_silent_service_delays_a_lone_job_little_and_stops_a_rank(run):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert (
            "Starting with no results"
            in run(*XLA, options=["--wait", "0.5"], TUNEBANK_URL=url).stderr
        )
    url = f"http://127.0.0.1:{free_port()}"
    rank = run(
        "echo", "started", options=["--job", "j", "--wait", "2"], TUNEBANK_URL=url, check=False
    )
    assert (rank.returncode, rank.stdout) == (1, "")
    assert "was not started" in rank.summary


def test_half_written_and_unreadable_files_cost_only_themselves(server, run):
    cut = f"{SHELL_XLA} 8 16; cd /proc/self/fd/730; truncate -s -9 $(ls */dump.pb */log.txt)"
    assert run("sh", "-c", cut).summary.endswith("pushed 1")
    assert next(server.client().uploads()).receipt.operations == 1
    garbled = run(
        "sh", "-c", f"{SHELL_XLA} 32; echo 'nonsense {{' > $(ls /proc/self/fd/730/*/log.txt)"
    )
    assert "refused log.txt" in garbled.stderr
    assert garbled.summary.endswith("pushed 1")


def test_picking_a_withdrawn_algorithm_is_said_loudly(server, run):
    assert "WITHDRAWN" not in run(*XLA, "8=1").stderr
    server.client().push(dump({8: gemm(1, None, WRONG)}))
    assert "WITHDRAWN ALGORITHM" in run(*XLA, "8=1", TUNEBANK_SOURCE="another host").stderr
    assert "WITHDRAWN ALGORITHM" in run(*XLA, "8=1").stderr


def test_the_users_flags_are_kept_or_the_conflict_is_named(run):
    done = run(
        "sh",
        "-c",
        "echo $XLA_FLAGS $JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES",
        XLA_FLAGS="--xla_dump_to=x",
    )
    assert (done.stdout.split()[0], done.stdout.split()[-1]) == ("--xla_dump_to=x", "none")
    for flag in (
        "xla_gpu_load_autotune_results_from",
        "xla_dump_autotune_cache_to",
        "xla_gpu_per_fusion_autotune_cache_dir",
    ):
        refused = run("true", XLA_FLAGS=f"--{flag}=/x", check=False)
        assert (refused.returncode, flag in refused.stderr) == (1, True)
    assert run(*XLA, "8", XLA_FLAGS="--xla_gpu_deterministic_ops=true").summary.endswith("pushed 0")
    assert "turn it round" in run("srun", "python", check=False).stderr


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (None, False)),
        ({"WORLD_SIZE": "1", "TORCHELASTIC_RUN_ID": "x"}, (None, False)),
        ({"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "2"}, ("slurm::7:2", True)),
        (
            {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "2", "SLURM_STEP_NUM_TASKS": "1"},
            (None, False),
        ),
        ({"SLURM_JOB_ID": "7"}, ("slurm::7:batch:train", False)),
        (
            {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "OMPI_COMM_WORLD_SIZE": "4"},
            ("slurm::7:batch:train", True),
        ),
        ({"OMPI_COMM_WORLD_SIZE": "4"}, None),
        ({"WORLD_SIZE": "2"}, None),
        ({"JAX_COORDINATOR_ADDRESS": "host:1"}, None),
    ],
)
def test_the_job_id_comes_from_slurm_or_must_be_given(variables, expected):
    assert launch.job("mine", "train", variables) == ("mine", True)
    if expected:
        assert launch.job(None, "train", variables) == expected
    else:
        with pytest.raises(InvalidInput, match="--job"):
            launch.job(None, "train", variables)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("python -u src/train.py --config a.py", "train"),
        ("python3 -m maxtext.train x.py", "maxtext.train"),
        ("uv run python train.py", "train"),
        ("python -c pass", "python"),
        ("/opt/bin/serve --port 1", "serve"),
    ],
)
def test_the_workload_is_named_after_the_script_or_module(command, name):
    assert launch.workload(command.split()) == name


def test_local_files_do_not_pile_up(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEBANK_CACHE_DIR", str(tmp_path))
    space = workspace.Workspace("http://service")
    for number in range(workspace.KEPT_RUNS + 20):
        space.pulled(number).touch()
        left = space.new_run()
        left.record(ended=True)
        os.close(left.lock)
    assert len(list(space.left_over(space.new_run()))) <= workspace.KEPT_RUNS + 1
    space.prune_pulls()
    assert len(list(tmp_path.glob("*/runs/*"))) <= workspace.KEPT_RUNS + 2
    assert len(list(tmp_path.glob("*/pulled/*"))) == workspace.KEPT_PULLS
