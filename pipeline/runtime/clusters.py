"""Open a Beam pipeline on Spark, Flink or Dataflow, with default options that the user's own override."""

import logging
import os
import re
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import apache_beam as beam
import grpc
from apache_beam.options import pipeline_options as views
from apache_beam.options.pipeline_options import PipelineOptions

from owsmith.io.progress import Progress
from owsmith.pipeline.runtime.job_server import JobServerSpec, start_job_server
from owsmith.pipeline.runtime.machine import default_workers
from owsmith.schemas.errors import DryRun, JobMayBeRunning, UserError

CLUSTER_RUNNERS = {"spark": "SparkRunner", "flink": "FlinkRunner", "dataflow": "DataflowRunner"}

_log = logging.getLogger(__name__)

_POLL_BACKOFF_SECONDS = (15, 30, 60, 120, 240, 480)  # after each failure to get a Dataflow job's state
# Tasks must be small: each holds its result in the JVM's heap, and one that gets long recordings holds up the others.
_SPARK_TASKS_PER_WORKER = 8
_ENVIRONMENT_CACHE_MILLISECONDS = 86_400_000  # a day
_EMBEDDED_MASTER = re.compile(r"local.*|\[(local|auto)\]")  # one that runs inside the job server
_SPARK_LOOPBACK_PROPERTIES = ("-Dspark.driver.host=127.0.0.1", "-Dspark.driver.bindAddress=127.0.0.1")
_FLINK_LOOPBACK_CONFIG = "".join(
    f"{name}: 127.0.0.1\n" for name in ("jobmanager.bind-host", "taskmanager.bind-host", "rest.bind-address")
)
_WORKER_ERROR = re.compile(
    r"(?:UserError|StorageError|OSError|\w+Error: \[Errno \d+\]):? (.+?)(?: \[while running .*)?$", re.M
)
_DATAFLOW_REQUIRED = ("project", "region", "temp_location", "sdk_container_image")
_DATAFLOW_DEFAULTS = {
    "disk_size_gb": 200,  # for the image, and for recordings and archives while they are processed
    "sdk_location": "container",
}
_DATAFLOW_CORES = 8
_DATAFLOW_HINTS = [f"cpu_count={_DATAFLOW_CORES}", "min_ram=24GB"]
# The image's torch is built for CUDA 13, which needs a later driver than Dataflow's default.
_DATAFLOW_GPU = f"type:nvidia-l4;count:1;machine_type:g2-standard-{_DATAFLOW_CORES};install-nvidia-driver:latest"


def _explicit_options(beam_options: Sequence[str]) -> dict[str, Any]:
    """Return the options that the flags set to something other than Beam's default."""
    return PipelineOptions(list(beam_options)).get_all_options(drop_default=True)


def _with_defaults(beam_options: Sequence[str], **defaults: object) -> PipelineOptions:
    explicit = _explicit_options(beam_options)
    default_flags = [f"--{name}={value}" for name, value in defaults.items() if name not in explicit]
    return PipelineOptions([*default_flags, *beam_options])


def _flink_job_server(options: PipelineOptions) -> JobServerSpec:
    flink = options.view_as(views.FlinkRunnerOptions)
    return JobServerSpec(
        runner="flink",
        gradle_target=f":runners:flink:{flink.flink_version}:job-server:shadowJar",
        main_class="org.apache.beam.runners.flink.FlinkJobServerDriver",
        master_flag="--flink-master",
        master=flink.flink_master,
        user_jar=flink.flink_job_server_jar,
        flink_config=_FLINK_LOOPBACK_CONFIG if _EMBEDDED_MASTER.fullmatch(flink.flink_master) else "",
    )


def _spark_job_server(options: PipelineOptions, workers: int) -> JobServerSpec:
    spark = options.view_as(views.SparkRunnerOptions)
    properties = ["-Dspark.ui.enabled=false"]
    if _EMBEDDED_MASTER.fullmatch(spark.spark_master_url):
        properties += [*_SPARK_LOOPBACK_PROPERTIES, f"-Dspark.default.parallelism={_SPARK_TASKS_PER_WORKER * workers}"]
    return JobServerSpec(
        runner="spark",
        gradle_target=":runners:spark:3:job-server:shadowJar",
        main_class="org.apache.beam.runners.spark.SparkJobServerDriver",
        master_flag="--spark-master-url",
        master=spark.spark_master_url,
        user_jar=spark.spark_job_server_jar,
        jvm_properties=tuple(properties),
    )


def _job_server_spec(runner: str, options: PipelineOptions, workers: int) -> JobServerSpec:
    return _flink_job_server(options) if runner == "flink" else _spark_job_server(options, workers)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def _job_failed_error(runner: str, error: Exception, log_text: str, where_to_look: str) -> UserError:
    """Return the error for a failed job, with the worker's own message if the runner passed it on."""
    worker_error = _WORKER_ERROR.search(f"{error}\n{log_text}")
    if worker_error:
        return UserError(worker_error[1])
    return UserError(f"The job failed on {runner} ({_one_line(error):.300}): see {where_to_look}.")


def _connection_lost_error(runner: str, error: Exception, where_to_look: str) -> JobMayBeRunning:
    return JobMayBeRunning(
        f"{runner} stopped answering ({_one_line(error):.200}), and the job may still be running: "
        f"see {where_to_look}, and run again only once it has ended."
    )


def may_outlive_driver(runner: str, beam_options: Sequence[str]) -> bool:
    """Return whether a job keeps running if the process that submitted it is stopped."""
    if runner not in ("spark", "flink"):
        return runner == "dataflow"
    options = PipelineOptions(list(beam_options))
    if options.view_as(views.PortableOptions).job_endpoint:
        return True
    return not _EMBEDDED_MASTER.fullmatch(_job_server_spec(runner, options, workers=1).master)


def is_dry_run(beam_options: Sequence[str]) -> bool:
    return bool(PipelineOptions(list(beam_options)).view_as(views.TestOptions).dry_run)


def _portable_options(runner: str, workers: int, beam_options: Sequence[str]) -> PipelineOptions:
    """Return the user's options for Spark or Flink, with owsmith's defaults for the rest."""
    defaults: dict[str, object] = {
        # Keeps the Python processes alive from one stage to the next, and with them the loaded models.
        "environment_cache_millis": _ENVIRONMENT_CACHE_MILLISECONDS,
        "sdk_location": "container",
        "default_sdk_harness_log_level": "WARN",
    }
    if runner == "spark":
        defaults["spark_master_url"] = f"local[{workers}]"
    if not PipelineOptions(list(beam_options)).view_as(views.PortableOptions).environment_type:
        command = os.path.join(sysconfig.get_path("scripts"), "owsmith-worker")
        defaults |= {"environment_type": "PROCESS", "environment_options": f"process_command={command}"}
    return _with_defaults(beam_options, **defaults)


@contextmanager
def open_portable_pipeline(
    runner: str, workers: int | None, beam_options: Sequence[str], progress: Progress
) -> Iterator[beam.Pipeline]:
    """Yield a pipeline that runs on Spark or Flink when the block ends.

    A job server is started for it unless the user gives `--job_endpoint`. The server's log is kept if the job fails.
    """
    workers = workers or default_workers()
    options = _portable_options(runner, workers, beam_options)
    portable = options.view_as(views.PortableOptions)
    java = options.view_as(views.JobServerOptions)
    may_outlive = may_outlive_driver(runner, beam_options)
    with ExitStack() as stack:
        descriptor, log_name = tempfile.mkstemp(prefix=f"owsmith-{runner}-", suffix=".log")
        os.close(descriptor)
        log_path = Path(log_name)
        if not portable.job_endpoint:
            spec = _job_server_spec(runner, options, workers)
            server = start_job_server(spec, java.job_server_java_launcher, java.job_server_jvm_properties, log_path)
            portable.job_endpoint = stack.enter_context(server)
        try:
            yield (pipeline := beam.Pipeline(CLUSTER_RUNNERS[runner], options))
            pipeline.result = result = pipeline.run()
            progress.note(f"{runner.capitalize()} runs the job as {result._job_id}")
            result.wait_until_finish()
        except (RuntimeError, grpc.RpcError) as error:  # RpcError means that the job server died or is unreachable
            if isinstance(error, grpc.RpcError) and may_outlive:
                raise _connection_lost_error(runner, error, "its own console") from error
            log_text = log_path.read_text(errors="replace")
            log_path.write_text(f"{log_text}\n{error}\n")  # the server itself does not log a worker's traceback
            raise _job_failed_error(runner, error, log_text, log_name) from error
    log_path.unlink()


def _chooses_machines(explicit: dict[str, Any]) -> bool:
    """Return whether the user's own options for Dataflow name a machine type or a GPU."""
    requests = [*explicit.get("dataflow_service_options", ()), *explicit.get("resource_hints", ())]
    return "machine_type" in explicit or any(re.match(r"(worker_)?accelerator", request) for request in requests)


def dataflow_options(beam_options: Sequence[str]) -> PipelineOptions:
    """Check the user's options for Dataflow, and add defaults."""
    explicit = _explicit_options(beam_options)
    # Without `temp_location`, Beam would create a bucket unasked. Without the image, workers would lack the models.
    missing = [name for name in _DATAFLOW_REQUIRED if not explicit.get(name)]
    if missing:
        raise UserError(f"Dataflow needs --{', --'.join(missing)}: give them after `--`.")
    if not re.fullmatch(r"gs://[^/]+/.+", explicit["temp_location"]):
        raise UserError(f"Dataflow cannot use {explicit['temp_location']}: give --temp_location as gs://BUCKET/FOLDER.")
    # Each of the harness's threads feeds one worker. A machine type names its number of cores.
    cores = re.search(r"-(\d+)(?:-|$)", explicit.get("machine_type", ""))
    threads = int(cores[1]) if cores else _DATAFLOW_CORES
    options = _with_defaults(beam_options, **_DATAFLOW_DEFAULTS, number_of_worker_harness_threads=threads)
    # Otherwise each core gets its own Python process, and each of those its own pool.
    options.view_as(views.DebugOptions).add_experiment("no_use_multiple_sdk_containers")
    if not (_chooses_machines(explicit) or "resource_hints" in explicit):
        options.view_as(views.StandardOptions).resource_hints = list(_DATAFLOW_HINTS)
    return options


def accelerator_hint(runner: str, beam_options: Sequence[str]) -> str | None:
    """Return the resource hint for the steps that run models: a GPU on Dataflow, unless the user picks the machines."""
    return _DATAFLOW_GPU if runner == "dataflow" and not _chooses_machines(_explicit_options(beam_options)) else None


def executor_cores(beam_options: Sequence[str]) -> int | None:
    """Return `spark.executor.cores` if the options set it. Several executors may then share one machine."""
    properties = " ".join(_explicit_options(beam_options).get("job_server_jvm_properties", ()))
    setting = re.search(r"-Dspark\.executor\.cores=(\d+)", properties)
    return int(setting[1]) if setting else None


def wait_for_dataflow(result: Any) -> None:
    """Wait for a Dataflow job to end, and raise `UserError` if it failed.

    Beam stops polling at a quota error, which says nothing about the job. So polling is retried with a backoff, and
    `JobMayBeRunning` is raised if it keeps failing.
    """
    from apache_beam.runners.dataflow.dataflow_runner import DataflowRuntimeException

    where_to_look = f"the job {result.job_id()} in the console"
    for backoff in (*_POLL_BACKOFF_SECONDS, None):
        try:
            state = result.wait_until_finish()
            if state != "DONE":
                raise DataflowRuntimeException(f"it is {state}", result)
            return
        except DataflowRuntimeException as error:
            raise _job_failed_error("dataflow", error, "", where_to_look) from error
        except Exception as error:
            _log.warning("Asking Dataflow about the job %s failed", result.job_id(), exc_info=True)
            if backoff is None:
                raise _connection_lost_error("dataflow", error, where_to_look) from error
            time.sleep(backoff)


@contextmanager
def open_dataflow_pipeline(beam_options: Sequence[str], progress: Progress) -> Iterator[beam.Pipeline]:
    """Yield a pipeline that is submitted to Dataflow when the block ends, and wait for the job."""
    options = dataflow_options(beam_options)
    try:
        pipeline = beam.Pipeline(CLUSTER_RUNNERS["dataflow"], options)
    except (ValueError, ImportError) as error:
        raise UserError(f"Dataflow cannot run this ({_one_line(error):.300}): fix its options.") from error
    yield pipeline
    result = pipeline.run()
    if is_dry_run(beam_options):
        raise DryRun(result.job)
    progress.note(f"Dataflow runs the job as {result.job_id()}")
    wait_for_dataflow(result)
