import logging
import os
import signal
import threading
import time
from pathlib import Path

import apache_beam as beam
import psutil
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

from owsmith import UserError, open_pipeline
from owsmith.io.progress import describe_progress
from owsmith.io.watchdog import stall_timeout
from owsmith.pipeline.runtime import runner
from owsmith.pipeline.runtime.parallel_map import parallel_map
from owsmith.pipeline.runtime.pool import Pool
from owsmith.pipeline.runtime.shuffle import CoGroupByKey, Flatten, GroupByKey
from owsmith.pipeline.runtime.spare_cores import map_on_spare_cores


@pytest.fixture(autouse=True)
def fresh_workers(monkeypatch):
    monkeypatch.setattr(runner, "Pool", Pool)


def wait_for_the_rest(task):
    """The long task ends only when all the others have, which they can only if none is queued behind it."""
    folder, number = task
    deadline = time.monotonic() + 60
    while number == 0 and len(list(Path(folder).iterdir())) < 7 and time.monotonic() < deadline:
        time.sleep(0.05)
    (Path(folder) / f"{number}-{os.getpid()}").touch()


def meet_on_two_threads(_):
    barrier = threading.Barrier(2, timeout=60)
    return map_on_spare_cores(lambda number: (barrier.wait(), number)[1], range(6))


def die_on_three(number):
    return os.kill(os.getpid(), signal.SIGKILL) if number == 3 else number


def network_sockets(_):
    family = psutil.Process(), psutil.Process().parent()
    return [
        connection
        for process in family
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]


def raise_user_error(_):
    raise UserError("No model.")


def test_a_long_task_holds_up_no_other(tmp_path):
    with open_pipeline(workers=2) as pipeline:
        tasks = pipeline | beam.Create([(str(tmp_path), number) for number in range(8)])
        _ = tasks | parallel_map(wait_for_the_rest, seconds=lambda task: 100.0 if task[1] == 0 else 1.0)
    workers = dict(file.name.split("-") for file in tmp_path.iterdir())
    assert [number for number, worker in workers.items() if worker == workers["0"]] == ["0"]


def test_a_lone_task_gets_the_idle_cores():
    pool = Pool(2)
    try:
        assert pool.submit(meet_on_two_threads, None).result() == list(range(6))
    finally:
        pool.close()


def test_a_task_that_kills_its_worker_costs_only_itself(tmp_path):
    with open_pipeline(workers=1) as pipeline:
        results = pipeline | beam.Create(range(5)) | parallel_map(die_on_three, if_killed=lambda number: -number)
        _ = results | beam.Map(lambda number: (tmp_path / str(number)).touch())
    assert sorted(file.name for file in tmp_path.iterdir()) == ["-3", "0", "1", "2", "4"]


def test_no_port_is_opened(tmp_path):
    with open_pipeline(workers=1) as pipeline:
        sockets = pipeline | beam.Create([None]) | parallel_map(network_sockets)
        _ = sockets | beam.Map(lambda listening: (tmp_path / "sockets").write_text(str(listening)))
    assert (tmp_path / "sockets").read_text() == "[]"


@pytest.mark.slow
def test_workers_that_always_die_stop_the_job():
    with pytest.raises(UserError, match="keep dying"), open_pipeline(workers=2) as pipeline:
        _ = pipeline | beam.Create([3] * 20) | parallel_map(die_on_three, if_killed=lambda number: number)


def test_a_workers_message_reaches_the_user_as_it_was_written():
    with pytest.raises(UserError) as caught, open_pipeline(workers=1) as pipeline:
        _ = pipeline | beam.Create([1]) | parallel_map(raise_user_error)
    assert str(caught.value) == "No model."


def log_a_failure(number):
    try:
        return 1 / number
    except ZeroDivisionError:
        return logging.getLogger("owsmith.test").exception("It failed")


def test_a_workers_traceback_reaches_the_drivers_log(caplog):
    with open_pipeline(workers=1) as pipeline:
        _ = pipeline | beam.Create([0]) | parallel_map(log_a_failure)
    assert "It failed" in caplog.text and "in log_a_failure" in caplog.text


def test_progress_gives_hours_speed_and_time_left():
    assert describe_progress(1800, 7200, 30) == "0.50 of 2.00 h, 30x real time, 0:03:00 left"
    assert describe_progress(1800, 7200, 1e-15) == "0.50 of 2.00 h"


def stall_on_three(number):
    with stall_timeout(1) as progressed:
        for _ in range(3 * (number == 1)):
            time.sleep(0.5)
            progressed()
        return sum(range(10**15)) if number == 3 else number  # a loop in C, which no handler of Python's could end


@pytest.mark.slow
def test_a_task_that_hangs_costs_only_itself(tmp_path):
    with open_pipeline(workers=2) as pipeline:
        results = pipeline | beam.Create(range(5)) | parallel_map(stall_on_three, if_killed=lambda number: -number)
        _ = results | beam.Map(lambda number: (tmp_path / str(number)).touch())
    assert sorted(file.name for file in tmp_path.iterdir()) == ["-3", "0", "1", "2", "4"]


def test_shuffles_through_files_give_what_beams_own_do():
    pairs, others = (
        [((number % 7, "a"), number) for number in range(100)],
        [((number, "a"), -number) for number in range(5, 9)],
    )

    def graph(pipeline):
        left, right = pipeline | "Left" >> beam.Create(pairs), pipeline | "Right" >> beam.Create(others)
        grouped = (
            (left, right)
            | Flatten()
            | GroupByKey()
            | "Sums" >> beam.MapTuple(lambda key, values: (key, sum(values), len(list(values))))
        )
        joined = (
            {"left": left, "right": right}
            | CoGroupByKey()
            | "Sides" >> beam.MapTuple(lambda key, sides: (key, sum(sides["left"]), sum(sides["right"])))
        )
        sums = {number: (sum(range(number, 100, 7)) * (number < 7), -number * (number >= 5)) for number in range(9)}
        assert_that(joined, equal_to([((number, "a"), *both) for number, both in sums.items()]), label="joined")
        assert_that(
            grouped
            | beam.Map(lambda row: row[1:])
            | beam.CombineGlobally(lambda rows: tuple(map(sum, zip((0, 0), *rows, strict=True)))),
            equal_to([(4950 - 26, 104)]),
        )

    for opened in (open_pipeline(workers=1), beam.Pipeline(FnApiRunner())):
        with opened as pipeline:
            graph(pipeline)
