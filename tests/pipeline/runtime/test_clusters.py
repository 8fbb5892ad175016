"""Builds on Spark and in a real object store. Every server here is the tests' own, on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

import owsmith
from owsmith.io import storage

pytestmark = pytest.mark.slow

# The JVM's optimising compiler takes a third of the CPU time of a job this short.
QUICK_JVM = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}


def require_programs(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{missing[0]} is not on the PATH")


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="module")
def store(sample, tmp_path_factory):
    """A bucket in SeaweedFS with the sample in it; gives its files, and the environment that reaches it."""
    require_programs("weed")
    folder, names = (
        tmp_path_factory.mktemp("seaweed"),
        [f"{part}.port{grpc}" for part in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")],
    )
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    user = {
        "name": "tests",
        "credentials": [{"accessKey": "key", "secretKey": "secret"}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    options = [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.peers=none",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=50",
        "-s3.port.iceberg=0",
    ]
    command = [
        "weed",
        "server",
        "-s3",
        f"-dir={folder}",
        f"-s3.config={folder}/users.json",
        *options,
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    address = f"http://127.0.0.1:{ports['s3.port']}"
    environment = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_EC2_METADATA_DISABLED": "true"}
    environment |= {
        "FSSPEC_S3_ENDPOINT_URL": address,
        "AWS_ENDPOINT_URL": address,
        "AWS_DEFAULT_REGION": "local",
        "NO_PROXY": "127.0.0.1",
    }
    with (folder / "log").open("wb") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if server.poll() is not None or not probe.connect_ex(("127.0.0.1", ports["s3.port"])):
                        break
                time.sleep(0.1)
            assert server.poll() is None, (folder / "log").read_text()[-2000:]
            import s3fs

            files = s3fs.S3FileSystem(key="key", secret="secret", endpoint_url=address, use_listings_cache=False)
            files.mkdir("bucket")
            for file in sample.iterdir():
                files.pipe_file(f"bucket/raw/{file.name}", file.read_bytes())
            yield files, os.environ | environment
        finally:
            server.kill()


def run_owsmith(environment, *arguments):
    """Run the CLI, and return its exit code, its stderr and the addresses on which its processes listened."""
    process = psutil.Popen(
        [sys.executable, "-m", "owsmith", *map(str, arguments)],
        env=environment | QUICK_JVM,
        stderr=subprocess.PIPE,
        text=True,
    )
    addresses, children, deadline = set(), set(), time.monotonic() + 900
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(psutil.Error):
            children.update(family := process.children(recursive=True))
            listening = (
                item
                for member in (process, *family)
                for item in member.net_connections()
                if item.status == psutil.CONN_LISTEN
            )
            addresses.update(item.laddr.ip for item in listening)
        time.sleep(0.5)
    assert process.poll() is not None
    left = psutil.wait_procs(children, timeout=15)[1]
    assert [item.cmdline()[:2] for item in left if item.status() != psutil.STATUS_ZOMBIE] == []
    return process.returncode, process.stderr.read(), addresses


def succeeds_quietly(result):
    """Return whether a command ended well, having shown nothing but its job's id and its progress."""
    code, errors, _ = result
    return not code and all(line.startswith(("Spark runs the job as ", "Measured ")) for line in errors.splitlines())


def test_spark_builds_and_audits_in_an_object_store_as_the_local_runner_does_on_a_disk(store, corpus, tmp_path):
    require_programs("java", "mvn")
    (files, environment), spark = store, ["--runner", "spark", "--workers", 2]
    out = ["--out", "s3://bucket/corpus", "--format", "parquet,shar"]
    code, errors, addresses = run_owsmith(environment, "build", "s3://bucket/raw", *out, *spark)
    assert (code, addresses) == (0, {"127.0.0.1"}), errors
    assert json.loads(files.cat_file("bucket/corpus/manifest.json")) == json.loads(
        (corpus / "manifest.json").read_bytes()
    )
    assert len(files.find("bucket/corpus/evidence")) == 5 and not files.du("bucket/corpus/.owsmith/work")
    assert run_owsmith(environment, "verify", "s3://bucket/corpus")[0] == 0

    # With some of its input gone, the corpus is carried over on the cluster too.
    for name in files.ls("bucket/raw"):
        if "[tides].webm" not in name and "[bicycle]" not in name:
            files.pipe_file(name.replace("/raw/", "/less/"), files.cat_file(name))
    manifest = files.cat_file("bucket/corpus/manifest.json")
    assert succeeds_quietly(run_owsmith(environment, "build", "s3://bucket/less", *out[:2], *spark))
    assert files.cat_file("bucket/corpus/manifest.json") == manifest

    out = ["--out", "s3://bucket/audit", "--evidence", "s3://bucket/corpus/evidence"]
    assert succeeds_quietly(run_owsmith(environment, "audit", "s3://bucket/raw", *out, *spark))
    report, local = json.loads(files.cat_file("bucket/audit/report.json")), owsmith.audit(corpus, tmp_path, workers=2)
    assert report | {"input": local["input"], "recipe": local["recipe"]} == local


def test_the_local_runner_builds_again_in_an_object_store_and_a_changed_shard_is_found(store, corpus):
    files, environment = store
    build = ["build", "s3://bucket/raw", "--out", "s3://bucket/local", "--evidence", "s3://bucket/corpus/evidence"]
    for formats in ("nemo", "parquet,shar"):
        code, errors, addresses = run_owsmith(environment, *build, "--format", formats)
        assert (code, addresses) == (0, set()), errors
    assert files.cat_file("bucket/local/manifest.json") == (corpus / "manifest.json").read_bytes()
    assert not [name for name in files.find("bucket/local") if name.endswith(".flac")]
    (shard,) = files.ls("bucket/local/data/train/eng")
    files.pipe_file(shard, files.cat_file(shard)[::-1])
    assert "is not as it was built" in run_owsmith(environment, "verify", "s3://bucket/local")[1]


def test_a_write_that_fails_leaves_the_object_as_it_was(store, monkeypatch):
    monkeypatch.setattr(storage, "locate", lambda path: (store[0], path.removeprefix("s3://")))
    storage.write_bytes("s3://bucket/file", b"whole")
    with pytest.raises(ZeroDivisionError), storage.open_to_write("s3://bucket/file") as file:
        file.write(b"half")
        file.write(1 / 0)
    assert storage.read_bytes("s3://bucket/file") == b"whole"


def test_a_broken_set_up_on_spark_gets_one_sentence(sample, tmp_path):
    require_programs("java", "mvn")
    no_models = os.environ | {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    code, errors, _ = run_owsmith(no_models, "build", sample, "--out", tmp_path / "corpus", "--runner", "spark")
    job, *_, message = errors.splitlines()
    assert code == 1 and job.startswith("Spark runs the job as ") and "Traceback" not in errors
    assert message.startswith("owsmith: The model openai/whisper-base")
