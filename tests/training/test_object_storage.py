"""Work directories and prepared data on `gs://`, against an emulator on loopback.

The storage clients read their endpoints when they are imported, so every command runs in a subprocess.
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

import pytest

import hoi_jax
from hoi_jax.formats.videos.read import read_videos
from hoi_jax.formats.videos.write import write_videos
from tests.training.helpers import (
    TIMEOUT_SECONDS,
    assert_runs_identical,
    build_train_arguments,
    find_free_port,
    read_metrics,
    wait_for_exit,
)

pytestmark = pytest.mark.cluster

BUCKET = "test-bucket"
SIX_EPOCHS = "--config.train.epochs=6"


def wait_until(condition, process):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline, "timeout"
        time.sleep(0.02)


class Emulator:
    """Reads and writes objects through the JSON API, independently of the code under test."""

    def __init__(self, port):
        self.address = f"127.0.0.1:{port}"

    def send_request(self, path, method="GET", content=None):
        request = Request(f"http://{self.address}{path}", content, {"Content-Type": "text/plain"}, method=method)
        with build_opener(ProxyHandler({})).open(request, timeout=TIMEOUT_SECONDS) as response:
            return response.read()

    def is_listening(self):
        try:
            return self.send_request("/") == b"OK"
        except OSError:
            return False

    def list_objects(self, prefix):
        response = json.loads(self.send_request(f"/storage/v1/b/{BUCKET}/o?prefix={quote(prefix)}/"))
        return [item["name"].removeprefix(f"{prefix}/") for item in response.get("items", ())]

    def write_object(self, name, content):
        self.send_request(f"/upload/storage/v1/b/{BUCKET}/o?uploadType=media&name={quote(name)}", "POST", content)

    def download_directory(self, prefix, directory):
        for name in self.list_objects(prefix):
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            object_name = quote(f"{prefix}/{name}", safe="")
            (directory / name).write_bytes(self.send_request(f"/download/storage/v1/b/{BUCKET}/o/{object_name}"))
        return directory


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    port = find_free_port()
    command = [sys.executable, Path(__file__).with_name("storage_emulator.py"), str(port), BUCKET]
    with subprocess.Popen(command, cwd=tmp_path_factory.mktemp("emulator")) as process:
        try:
            wait_until(Emulator(port).is_listening, process)
            yield Emulator(port)
        finally:
            process.kill()


@pytest.fixture
def start_command(emulator, tmp_path_factory):
    """Starts `hoi-jax` as on a new host: with empty home, temporary and current directories, and no credentials."""

    def start_subprocess(*arguments):
        host_directory = tmp_path_factory.mktemp("host")
        inherited = ("PATH", "PYTHONPATH", "JAX_COMPILATION_CACHE_DIR", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS")
        environment = {name: os.environ[name] for name in inherited if name in os.environ}
        environment |= dict.fromkeys(("HOME", "TMPDIR", "CLOUDSDK_CONFIG"), str(host_directory))
        environment |= dict.fromkeys(
            ("STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"), f"http://{emulator.address}"
        )
        environment |= dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), emulator.address)
        environment |= {
            "NO_GCE_CHECK": "true",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "anonymous",  # TensorStore then looks for no credentials.
            "FSSPEC_GCS": json.dumps({"token": "anon"}),
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # Its gRPC client would ignore the emulator's address.
            "EPATH_USE_TF": "false",
            "JAX_PLATFORMS": "cpu",
            "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
        }
        command = [sys.executable, "-m", "hoi_jax", *map(str, arguments)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = stack.enter_context(subprocess.Popen(command, cwd=host_directory, env=environment, **streams))
        stack.callback(process.kill)
        host_directories.append(host_directory)
        return process

    host_directories = []
    with ExitStack() as stack:
        yield start_subprocess
    assert not [path for directory in host_directories for path in directory.glob("gs*")]


@pytest.fixture
def run_command(start_command):
    """Runs `hoi-jax`, asserts exit status 0, and returns its standard output."""

    def run_subprocess(*arguments):
        process = start_command(*arguments)
        output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        assert process.returncode == 0, errors
        return output

    return run_subprocess


def test_two_killed_processes_resume_on_new_hosts(emulator, start_command, run_command, scenes, tmp_path):
    data, run = f"gs://{BUCKET}/images/data", f"gs://{BUCKET}/images/run"
    inputs = "--train", scenes / "truth.jsonl", "--train-detections", scenes / "boxes.jsonl"
    run_command("prepare", "images", "--out", data, *inputs)

    def start_hosts(*arguments):
        cluster = f"--coordinator=127.0.0.1:{find_free_port()}", "--processes=2"
        train_arguments = build_train_arguments("images", *arguments, SIX_EPOCHS, *cluster)
        return [start_command(*train_arguments, f"--process-id={index}") for index in range(2)]

    def list_committed_steps():
        names = emulator.list_objects("images/run/checkpoints/all/acp")
        return [int(name.split("/")[0]) for name in names if name.split("/")[1:] == ["commit_success.txt"]]

    hosts = start_hosts(data, run, "--config.train.checkpoint_seconds=0")
    wait_until(lambda: max(list_committed_steps(), default=0) >= 5, hosts[0])
    for host in hosts:
        host.kill()
    for host in hosts:
        wait_for_exit(host, -signal.SIGKILL)
    assert max(list_committed_steps()) < 24
    emulator.write_object("images/run/checkpoints/all/acp/24/state/_METADATA", b"an uncommitted checkpoint")
    for host in start_hosts(data, run):
        wait_for_exit(host)
    for host in start_hosts(scenes / "images", tmp_path / "expected"):
        wait_for_exit(host)

    downloaded = emulator.download_directory("images/run", tmp_path / "downloaded")
    assert_runs_identical(downloaded, tmp_path / "expected")
    assert [row["epoch"] for row in read_metrics(downloaded)] == [1, 2, 3, 4, 5, 6]
    assert len(list_committed_steps()) == 2
    assert list(downloaded.glob("tensorboard/all/acp/events.*"))

    expected_scores = json.loads(run_command("evaluate", tmp_path / "expected", "--json"))
    assert json.loads(run_command("evaluate", run, "--json")) == expected_scores
    comparison = json.loads(run_command("compare", run, tmp_path / "expected", "--json"))["all"]
    assert (comparison["run"], comparison["gain"]) == (pytest.approx(expected_scores["full"]), 0)
    predictions = [run_command("predict", path, scenes / "boxes.jsonl") for path in (run, tmp_path / "expected")]
    assert predictions[0] == predictions[1] != ""


def test_videos_train_and_report_after_a_killed_upload(emulator, start_command, run_command, scenes, tmp_path):
    data, run = f"gs://{BUCKET}/videos/data", f"gs://{BUCKET}/videos/my run"
    emulator.write_object("videos/data/.partial-upload", b"stale.csv\ndataset.json")
    emulator.write_object("videos/data/stale.csv", b"stale")
    videos = read_videos([scenes / "plain"])
    for name, info in videos.videos.items():  # A fold's directory is named after its subject.
        videos.videos[name] = info._replace(subjects=(f"Dr. {info.subjects[0]} #é",))
    write_videos(videos, tmp_path / "plain")
    prepare_arguments = "prepare", "videos", "--out", data, "--tracks", tmp_path / "plain"
    run_command(*prepare_arguments)
    assert not {"stale.csv", ".partial-upload"} & set(emulator.list_objects("videos/data"))
    assert "already exists" in wait_for_exit(start_command(*prepare_arguments), 2)

    run_command(*build_train_arguments("videos", data, run, "--config.train.stages=learned"))
    run_command("train", f"--config={run}/config.json", f"--data={data}", f"--workdir={run}", "--config.train.epochs=3")
    assert run in run_command("report", run)
    downloaded = emulator.download_directory("videos/my run", tmp_path / "downloaded")
    assert "Timelines" in (downloaded / "report.html").read_text()
    assert [row["epoch"] for row in read_metrics(downloaded) if row["fold"] == "Dr. b #é"] == [1, 2, 3]
    expected_scores = run_command("evaluate", downloaded, "--json")
    assert run_command("evaluate", run, "--json") == expected_scores


def test_second_writer_stops_the_first(emulator, start_command, scenes):
    flags = "--config.train.epochs=1000", "--config.train.checkpoint_seconds=0"
    train_arguments = build_train_arguments("images", scenes / "images", f"gs://{BUCKET}/contended", *flags)
    first = start_command(*train_arguments)
    wait_until(lambda: "metrics.jsonl" in emulator.list_objects("contended"), first)
    start_command(*train_arguments)
    assert "Another process has started training" in wait_for_exit(first, 2)


def test_missing_bucket_is_an_input_error(start_command, scenes):
    train_arguments = build_train_arguments("images", scenes / "images", "gs://missing-bucket/run")
    assert "Traceback" not in wait_for_exit(start_command(*train_arguments), 2)
    assert "is not a work directory" in wait_for_exit(start_command("evaluate", "gs://missing-bucket/run"), 2)


def test_two_hosts_fine_tune_several_seeds(emulator, start_command, run_command, scenes, get_reference_run):
    run, source = f"gs://{BUCKET}/seeds", get_reference_run("images")
    cluster = f"--coordinator=127.0.0.1:{find_free_port()}", "--processes=2"
    flags = f"--config.train.init_from={source}", "--config.train.learning_rate=1e-9"
    arguments = build_train_arguments("images", scenes / "images", run, *flags)
    for host in [start_command(*arguments, *cluster, f"--process-id={index}", "--seeds", 0, 1) for index in range(2)]:
        wait_for_exit(host)
    run_command(*arguments, "--seeds", 2)
    assert "seed-2/init_from/params-0.npz" in emulator.list_objects("seeds")
    scores = json.loads(run_command("evaluate", run, "--json"))["seeds"]
    expected = pytest.approx(hoi_jax.evaluate(source)["full"])
    assert {seed: result["full"] for seed, result in scores.items()} == dict.fromkeys("012", expected)
