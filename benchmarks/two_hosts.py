"""Train with torchrun, and build with Spark, on two hosts that are network namespaces of this machine.

Each host's name resolves to 127.0.1.1 on itself, as on Debian. Spark's workers share only an S3 store, and one is
killed while the corpus is written. It all runs in a new namespace that has no route out, so it needs
`weed` on the PATH, and the models and the job server of an earlier build with `--runner spark`:

uv run --with pyspark==3.5.10 benchmarks/two_hosts.py [train] [spark]
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

import s3fs
from apache_beam.utils.subprocess_server import JavaJarServer
from timing import OWSMITH, hardware, kill

import owsmith
from owsmith.run_demo import copy_sample

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from small_models import OWSM
from tones import flat_weights, mixed_corpus, saved_model

DRIVER, HOSTS = "10.9.0.1", {"first": "10.9.0.2", "second": "10.9.0.3"}
RECIPE = (
    "learning_rate = 3e-3\nbatch_size = 4\nprecision = 'fp32'\ndevice = 'cpu'\nparallel = 'fsdp'\nmicro_batch = 1\n"
)


def make_network(folder: Path) -> None:
    """Join a namespace for each host to a bridge in this one."""
    steps = ["link set lo up", "link add hub type bridge", f"addr add {DRIVER}/24 dev hub", "link set hub up"]
    for name, address in HOSTS.items():
        steps += [f"netns add {name}", f"link add {name} type veth peer name eth0 netns {name}"]
        steps += [f"link set {name} master hub up", f"-n {name} addr add {address}/24 dev eth0"]
        steps += [f"-n {name} link set {device} up" for device in ("lo", "eth0")]
        addresses = HOSTS | {name: "127.0.1.1", "localhost": "127.0.0.1"}
        (folder / f"{name}.hosts").write_text("".join(f"{ip} {host}\n" for host, ip in addresses.items()))
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    for step in steps:
        subprocess.run(["ip", *step.split()], check=True)


@contextmanager
def running(folder: Path, host: str | None, *command: object) -> Iterator[subprocess.Popen]:
    """Run a command on a host, which has its own name and temporary folder, or with None beside the driver."""
    set_up = (
        'hostname "$1" && mount --bind "$0/$1.hosts" /etc/hosts && mount -t tmpfs tmpfs /var/tmp && shift && exec "$@"'
    )
    enter = [
        "ip",
        "netns",
        "exec",
        host,
        "unshare",
        "--uts",
        "sh",
        "-c",
        set_up,
        folder,
        host,
        "env",
        "TMPDIR=/var/tmp",
    ]
    with (folder / f"{host}.log").open("ab") as log:
        process = subprocess.Popen(list(map(str, [*(enter if host else ()), *command])), stdout=log, stderr=log)
    try:
        yield process
    finally:
        kill(process.pid)


def train(folder: Path) -> None:
    """Train on two hosts of two ranks, and on one host of four."""
    mixed_corpus(folder / "tones")
    saved_model(folder / "model", OWSM)
    (folder / "recipe.toml").write_text(RECIPE)

    def torchrun(out: str, *options: str) -> list[object]:
        given = [folder / "tones", "--model", folder / "model", "--recipe", folder / "recipe.toml", "--steps=6"]
        return [
            sys.executable,
            "-m",
            "torch.distributed.run",
            *options,
            *OWSMITH[1:],
            "train",
            *given,
            "--out",
            folder / out,
        ]

    with ExitStack() as stack:
        options = "--nnodes=2", "--nproc-per-node=2", "--master-addr=first"
        nodes = [
            stack.enter_context(running(folder, host, *torchrun("two", *options, f"--node-rank={rank}")))
            for rank, host in enumerate(HOSTS)
        ]
        assert not any(node.wait(300) for node in nodes), (folder / "first.log").read_text()[-3000:]
    with running(folder, "first", *torchrun("one", "--nproc-per-node=4")) as node:
        assert not node.wait(300), (folder / "first.log").read_text()[-3000:]
    print(*(line for line in (folder / "first.log").read_text().splitlines() if "fsdp" in line), sep="\n")
    one, two, initial = (flat_weights(folder / name) for name in ("one", "two", "model"))
    print(f"The weights moved by up to {(one - initial).abs().max():.1e}, and differ by {(one - two).abs().max():.1e}.")


@contextmanager
def object_store(folder: Path) -> Iterator[s3fs.S3FileSystem]:
    """Run SeaweedFS beside the driver, and point this process and its children to it."""
    address = f"http://{DRIVER}:8333"
    os.environ |= {"FSSPEC_S3_ENDPOINT_URL": address, "AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "local", "NO_PROXY": "*", "no_proxy": "*"}
    options = f"-ip={DRIVER}", f"-dir={folder}", "-master.telemetry=false", "-master.peers=none", "-volume.max=50"
    with running(folder, None, "weed", "server", "-s3", *options, "-master.volumeSizeLimitMB=64", "-s3.port.iceberg=0"):
        while b":8333" not in subprocess.run(["ss", "-ltn"], capture_output=True, check=True).stdout:
            time.sleep(0.5)
        files = s3fs.S3FileSystem(endpoint_url=address, use_listings_cache=False)
        files.mkdir("bucket")
        yield files


def spark_home(folder: Path) -> Path:
    """Copy pyspark's Spark, with the job server's Hadoop in place of its own, which does not run on Java 25."""
    home = shutil.copytree(
        Path(find_spec("pyspark").origin).parent, folder, ignore=shutil.ignore_patterns("hadoop-client-*")
    )
    for jar in Path(JavaJarServer.JAR_CACHE).glob("owsmith-spark-*/jars/hadoop-client-*-3.4.*.jar"):
        shutil.copy(jar, home / "jars")
    return home


def spark(folder: Path) -> None:
    """Build the demo's sample on a Spark worker on each host, and on the local runner."""
    home, master = spark_home(folder / "home"), f"spark://{DRIVER}:7077"
    os.environ |= {"SPARK_HOME": str(home), "SPARK_LOCAL_DIRS": "/var/tmp", "HF_HUB_OFFLINE": "1"}
    os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    copy_sample(folder / "raw")
    with ExitStack() as stack:
        files = stack.enter_context(object_store(folder))
        for file in (folder / "raw").iterdir():
            files.pipe_file(f"bucket/raw/{file.name}", file.read_bytes())

        def daemon(host: str | None, name: str, *arguments: object) -> subprocess.Popen:
            address = HOSTS.get(host or "", DRIVER)
            command = home / "bin/spark-class", f"org.apache.spark.deploy.{name}", "--host", address, "--webui-port", 0
            return stack.enter_context(running(folder, host, "env", f"SPARK_LOCAL_IP={address}", *command, *arguments))

        daemon(None, "master.Master")
        workers = [daemon(host, "worker.Worker", "--cores", 1, "--work-dir", "/var/tmp/work", master) for host in HOSTS]
        time.sleep(10)
        assert all(worker.poll() is None for worker in workers), (folder / "first.log").read_text()[-3000:]
        settings = "spark.default.parallelism=4", "spark.executor.cores=1", f"spark.driver.host={DRIVER}"
        beam = [f"--spark_master_url={master}", *(f"--job_server_jvm_properties=-D{each}" for each in settings)]
        command = [
            *OWSMITH,
            "build",
            "s3://bucket/raw",
            "--out",
            "s3://bucket/corpus",
            "--runner",
            "spark",
            "--",
            *beam,
        ]
        build = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"SPARK_LOCAL_IP": DRIVER})
        while build.poll() is None and not files.exists("bucket/corpus/.owsmith/staged/clips"):
            time.sleep(0.3)
        print(f"Once the first windows were cut, {kill(workers[0].pid)} processes of one host were killed.", flush=True)
        assert not build.wait(), "the build failed"
        files.get("bucket/corpus/", str(folder / "spark"), recursive=True)
    same = owsmith.read_manifest(folder / "spark") == owsmith.build(folder / "raw", folder / "local")
    print(f"The same files as the local runner's: {same}. Problems: {owsmith.verify(folder / 'spark')}.")


if __name__ == "__main__":
    if not os.environ.get("IN_NAMESPACE"):
        unshare = ["unshare", "--map-root-user", "--net", "--mount", sys.executable, *sys.argv]
        os.execvpe("unshare", unshare, os.environ | {"IN_NAMESPACE": "1", "OMP_NUM_THREADS": "1"})
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        make_network(Path(scratch))
        for job in sys.argv[1:] or ("train", "spark"):
            {"train": train, "spark": spark}[job](Path(scratch))
