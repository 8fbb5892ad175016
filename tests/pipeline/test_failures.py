"""A failure is never taken for bad data, and never costs a corpus what it has."""

import json
import os
import shutil
import tarfile
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import stand_ins as doubles
from flaky import STORE_ERRORS, disk_error, failing
from google.api_core.exceptions import TooManyRequests
from stand_ins import Talk, contents, stand_ins, windows
from support import DATAFLOW_OPTIONS, ledger

import owsmith
from owsmith import UserError
from owsmith.io import storage
from owsmith.models.precision import Compute
from owsmith.pipeline.blocklist.store import Takedowns, add_takedowns, read_takedowns
from owsmith.pipeline.corpus.folder import CorpusFolder
from owsmith.pipeline.ingest import digests
from owsmith.pipeline.ingest.archives import unpack_audio
from owsmith.pipeline.ingest.detect import read_utterances
from owsmith.pipeline.ingest.digests import audio_digest
from owsmith.pipeline.ingest.discover import find_inputs
from owsmith.pipeline.ingest.media_recording import describe_recording
from owsmith.pipeline.measure.cache import EvidenceCache
from owsmith.pipeline.runtime import clusters
from owsmith.pipeline.runtime.pool import WorkerDied
from owsmith.schemas.errors import DryRun, JobMayBeRunning, StorageError
from owsmith.schemas.recording import AudioLocation, AudioPart, Recording

ERRORS = {"disk": disk_error} | STORE_ERRORS


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("failures")
    for seed in range(4):
        Talk(seed).save(folder / f"raw/talk{seed}.wav")
    with stand_ins():
        owsmith.build(folder / "raw", folder / "corpus")
    return folder


@pytest.fixture
def folders(built, tmp_path, measured):
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    return tmp_path / "raw", tmp_path / "corpus"


def at_each_call(name, action, where=lambda call, path: True):
    """Has each of an action's calls to storage fail in turn, and checks that every one stops it."""
    with failing(ERRORS[name], 0, where) as calls:
        action()
    assert calls
    for at in range(1, len(calls) + 1):
        with failing(ERRORS[name], at, where), pytest.raises(StorageError):
            action()


def address(name, path):
    return str(path) if name == "disk" else f"store://{path}"


@pytest.mark.parametrize("name", ERRORS)
def test_a_storage_error_while_audio_is_read_stops_the_job_and_is_not_cached(name, tmp_path, recipe, measured):
    (group,) = find_inputs(address(name, Talk(1, lines=1).save(tmp_path / "raw/talk.wav")))
    store = EvidenceCache.in_folder(tmp_path / "evidence", recipe.measure)

    def measure():
        digests._hash_file.cache_clear()
        assert not list(tmp_path.glob("evidence/*/*"))
        found = store.measure(store.with_digest(describe_recording(group, (), "")), {})
        assert found.evidence_path
        shutil.rmtree(tmp_path / "evidence")

    at_each_call(name, measure, lambda _, path: "/raw/" in path)


@pytest.mark.parametrize("name", ERRORS)
def test_a_storage_error_in_a_manifest_or_an_archive_is_not_taken_for_its_end(name, tmp_path):
    audio = Talk(1, lines=1).save(tmp_path / "clip.wav", language=None)
    with tarfile.open(tmp_path / "clips.tar.gz", "w:gz") as archive:
        archive.add(audio, audio.name)
    table = pa.Table.from_pylist([{"audio": {"bytes": audio.read_bytes(), "path": "a.wav"}, "text": "a"}])
    (tmp_path / "raw").mkdir()
    pq.write_table(table, tmp_path / "raw/clips.parquet")
    (tmp_path / "raw/list.jsonl").write_text(json.dumps({"audio_filepath": "../clip.wav", "text": "a"}))

    def read():
        found = [each for source in find_inputs(address(name, tmp_path / "raw")) for each in read_utterances(source)]
        in_tar = AudioPart(AudioLocation(address(name, tmp_path / "clips.tar.gz"), "tar", "clip"))
        recordings = [found[0].recording, Recording("tar", "", "", parts=(in_tar,))]
        assert [len(files) for _, files in unpack_audio(recordings, str(tmp_path), lambda each: each)] == [1, 1]
        assert [each.recording.fault for each in found] == [None, None]

    at_each_call(name, read, lambda _, path: path.endswith((".parquet", ".jsonl", ".gz")))


@pytest.mark.parametrize("name", ERRORS)
def test_a_failed_look_at_the_list_of_takedowns_does_not_overwrite_it(name, tmp_path):
    folder = address(name, tmp_path)
    add_takedowns(folder, Takedowns({}, frozenset(["first"])))
    with failing(ERRORS[name]), pytest.raises(StorageError):
        add_takedowns(folder, Takedowns({}, frozenset(["second"])))
    assert read_takedowns(folder).channels == {"first"}


def test_an_expired_token_stops_a_build_with_one_sentence(folders, run):
    raw, corpus = folders
    before = owsmith.read_manifest(corpus)
    with failing(STORE_ERRORS["ExpiredToken"], where=lambda call, path: call == "read" and path.endswith("talk2.wav")):
        message = run("build", f"store://{raw}", "--out", corpus)[0]
    assert message.startswith(f"owsmith: The storage failed at store://{raw}/talk2.wav (ExpiredToken); mend that")
    assert owsmith.read_manifest(corpus) == before and not list(corpus.glob(".owsmith/work/*"))


def test_a_disk_error_is_not_taken_for_an_absent_file(tmp_path, monkeypatch):
    def stat(path):
        raise disk_error()

    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(storage, "os", SimpleNamespace(stat=stat))
        storage.is_file(str(tmp_path / "takedowns.parquet"))


def test_a_store_may_refuse_to_show_what_lies_above_the_input(tmp_path):
    above, inside = f"store://{tmp_path}/README.md", f"store://{tmp_path}/raw"
    (tmp_path / "README.md").touch()
    with failing(STORE_ERRORS["ExpiredToken"]):
        assert storage.is_file_above(above, inside)
    refused = failing(STORE_ERRORS["gcs 403"], where=lambda _, path: path.endswith(".md"))
    with failing(STORE_ERRORS["gcs 403"], where=lambda _, path: path.endswith(".md")), refused:
        assert not storage.is_file_above(above, inside)


@pytest.mark.parametrize("error", [KeyError("a bug"), WorkerDied()], ids=["our error", "killed worker"])
def test_failures_beyond_the_limit_publish_nothing_and_are_logged(error, folders, run, monkeypatch, tmp_path):
    raw, corpus = folders
    for seed in (5, 6):
        Talk(seed).save(raw / f"talk{seed}.wav")
    before, measure = owsmith.read_manifest(corpus), doubles.measure_recording

    def fragile(recording, *rest):
        if recording.id == "talk5":
            raise error
        return measure(recording, *rest)

    monkeypatch.setenv("OWSMITH_LOG", str(log := tmp_path / "build.log"))
    with monkeypatch.context() as patch:
        patch.setattr(doubles, "measure_recording", fragile)
        message = run("build", raw, "--out", corpus)[0]
        assert "16." in message and "nothing was published (talk5.wav: " in message and str(log) in message
        assert owsmith.read_manifest(corpus) == before and owsmith.verify(corpus) == {}
        assert ("in fragile" if isinstance(error, KeyError) else "talk5.wav killed") in log.read_text()
        owsmith.build(raw, corpus, recipe=owsmith.load_recipe().changed(input={"max_failed_share": 0.2}))
    assert ledger(corpus)["talk5"]["reason"] == "failed" and ledger(corpus)["talk6"]["kept_seconds"]


def test_a_build_that_keeps_nothing_fails_with_the_main_reason(folders, run, tmp_path):
    raw, corpus = folders
    (tmp_path / "german.toml").write_text('[filter]\nlanguages = ["de"]')
    before = windows(corpus)
    for out in (corpus, tmp_path / "new"):
        assert "mostly as unwanted_language" in run("build", raw, "--out", out, "--recipe", tmp_path / "german.toml")[0]
    assert windows(corpus) == before and ledger(tmp_path / "new")["talk0"]["reason"] == "unwanted_language"


@pytest.mark.parametrize(("runner", "options"), [("dataflow", DATAFLOW_OPTIONS), ("local", [])])
def test_a_dry_run_changes_nothing(folders, runner, options, tmp_path):
    raw, corpus = folders
    (running := CorpusFolder(str(corpus))).claim(may_outlive_driver=True)
    storage.write_bytes(f"{running.work}/clips/one", b"audio")
    add_takedowns(str(raw), Takedowns({}, frozenset(["other"])))
    before = contents(tmp_path)
    with pytest.raises(DryRun):
        owsmith.build(raw, corpus, runner=runner, beam_options=[*options, "--dry_run=true"])
    assert contents(tmp_path) == before


@pytest.mark.parametrize("on_store", [False, True])
def test_only_the_work_of_a_job_that_is_over_is_cleared(tmp_path, on_store):
    path = f"store://{tmp_path}" if on_store else str(tmp_path)
    live, failed, ancient = CorpusFolder(path), CorpusFolder(path), CorpusFolder(path, "1500000000-old")
    for job in (ancient, failed, live):
        job.claim(may_outlive_driver=job is ancient)
        storage.write_bytes(f"{job.work}/clips/one", b"audio")
    with pytest.raises(UserError, match="taken over"):
        failed.abandon()
    (latest := CorpusFolder(path)).claim()
    assert {each.name for each in tmp_path.glob(".owsmith/work/*")} == {live.job, latest.job}


class Polled:
    """A job on Dataflow, whose client fails as `DataflowPipelineResult.wait_until_finish` does at a quota."""

    def __init__(self, *answers):
        self.answers = list(answers)

    def job_id(self):
        return "job-1"

    def wait_until_finish(self):
        if isinstance(answer := self.answers.pop(0), Exception):
            raise answer
        return answer


def test_a_quota_error_while_polling_dataflow_costs_the_job_nothing(folders, monkeypatch):
    raw, corpus = folders
    monkeypatch.setattr(clusters, "time", SimpleNamespace(sleep=lambda _: None))
    clusters.wait_for_dataflow(job := Polled(TooManyRequests("quota"), AssertionError("not terminal"), "DONE"))
    assert not job.answers

    def submit(_):
        (next(corpus.glob(".owsmith/work/*")) / "shard").touch()
        return Polled(*[TooManyRequests("quota")] * 9)

    monkeypatch.setattr("apache_beam.Pipeline.run", submit)
    monkeypatch.setattr("owsmith.pipeline.build.check_paths_reachable", lambda *_: None)
    monkeypatch.setattr(clusters.beam.Pipeline, "__init__", _without_a_cloud(clusters.beam.Pipeline.__init__))
    with pytest.raises(JobMayBeRunning, match="job-1"):
        owsmith.build(raw, corpus, runner="dataflow", beam_options=DATAFLOW_OPTIONS)
    CorpusFolder(str(corpus)).claim()
    assert len(list(corpus.glob(".owsmith/work/*/shard"))) == 1


def _without_a_cloud(initialise):
    return lambda pipeline, *_: initialise(pipeline, "FnApiRunner", argv=[])


def test_files_alike_in_name_size_time_and_text_are_each_measured(tmp_path, measured):
    Talk(5).save(tmp_path / "raw/adam/001.wav")
    silent = Talk(5).save(tmp_path / "raw/bob/001.wav")
    silent.write_bytes(silent.read_bytes()[:44].ljust(silent.stat().st_size, b"\0"))
    for path in tmp_path.glob("raw/*/*"):
        os.utime(path, (1e9, 1e9))
    owsmith.build(tmp_path / "raw/adam", tmp_path / "corpus")
    owsmith.build(tmp_path / "raw/bob", tmp_path / "other", evidence=tmp_path / "corpus/evidence")
    assert ledger(tmp_path / "corpus")["001"]["kept_seconds"] and not ledger(tmp_path / "other")["001"]["kept_seconds"]


@pytest.mark.parametrize("kind", ["file", "tar"])
def test_a_large_file_is_not_read_whole_again_until_it_changes(tmp_path, kind):
    def digest():
        recording = Recording("one", "", "", parts=(AudioPart(AudioLocation(str(path), kind)),))
        with failing(None, 0, lambda call, name: call == "read" and name == str(path)) as reads:
            return audio_digest(recording, str(tmp_path / "cache")), len(reads)

    (path := tmp_path / "large").write_bytes(bytes(20 * 2**20))
    first, _ = digest()
    digests._hash_file.cache_clear()
    assert digest() == (first, 0 if kind == "file" else 16)
    times = path.stat().st_atime_ns, path.stat().st_mtime_ns
    path.with_name("other").write_bytes(bytes(20 * 2**20 - 1) + b"!")
    os.utime(path.with_name("other").replace(path), ns=times)
    assert digest()[0] != first


def test_measurements_from_a_gpu_serve_a_selection_on_a_cpu(tmp_path, recipe, measured, monkeypatch):
    Talk(1).save(tmp_path / "raw/talk.wav")
    with monkeypatch.context() as patch:
        patch.setattr("owsmith.models.precision.choose_compute", lambda *_: Compute("cuda", "fp16"))
        owsmith.build(tmp_path / "raw", tmp_path / "corpus", recipe=recipe.changed(measure={"device": "cuda"}))
    owsmith.build(tmp_path / "raw", tmp_path / "corpus", recipe=recipe.changed(filter={"min_score": 0.5}))
    assert measured == ["talk.wav"]
