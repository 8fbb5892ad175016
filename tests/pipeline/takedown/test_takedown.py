"""After a takedown, every file of the corpus is unpacked and searched for the recording's words and audio."""

import gzip
import hashlib
import json
import random
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import layouts
import lhotse
import numpy as np
import pyarrow.parquet as pq
import pytest
from crawls import QUERY, address, crawl, fetched, outcomes
from hypothesis import given
from hypothesis import strategies as st
from layouts import GERMAN, speech, write
from lhotse.serialization import load_jsonl
from support import dropped, ledger, made_up_text, rows, spoken
from youtube import Video, busy_site, channel_id, video_id

import owsmith
from owsmith import UserError
from owsmith.io import storage
from owsmith.pipeline.blocklist.fingerprint import TimedLine, fingerprint_text, lines_with_matching_text
from owsmith.pipeline.blocklist.store import BlockedAudio, Takedowns

FORMATS = ["parquet", "shar", "espnet", "nemo"]


def unpacked(folder):
    """Yield each file's name and decompressed content, and each clip."""
    for file in filter(lambda path: path.is_file(), folder.rglob("*")):
        yield str(file.relative_to(folder)).encode()
        if file.suffix == ".parquet":
            table = pq.read_table(file).to_pylist()
            yield from (row.pop("audio")["bytes"] for row in table if "audio" in row)
            yield json.dumps(table).encode()
        else:
            yield gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()


def traces(folder, texts, clips=()):
    """Return the runs of four words, and the sizes of the clips, that can still be found in a folder."""
    everything = b"\n".join(unpacked(folder))
    # Word by word too, as the ledger and the evidence store them.
    words = " ".join(re.findall("[a-z]+", re.sub('"(text|start|end)"', "", everything.decode("latin-1")).lower()))
    split = [re.findall("[a-z]+", text.lower()) for text in texts]
    runs = {" ".join(line[start : start + 4]) for line in split for start in range(len(line) - 3)}
    return [run for run in runs if run in words] + [len(clip) for clip in clips if clip[-2000:] in everything]


def transcript(name):
    return [utterance.text for utterance in speech(name)[1]]


def is_consistent(corpus):
    manifest, recordings, windows = owsmith.read_manifest(corpus), ledger(corpus).values(), rows(corpus / "data")
    assert all(hashlib.sha256((corpus / file.path).read_bytes()).hexdigest() == file.sha256 for file in manifest.files)
    kept = sum(row["duration"] for row in windows if row["task"] != "st")
    assert (manifest.windows, manifest.seconds["kept"]) == (len(windows), pytest.approx(kept))
    assert sum(row["kept_seconds"] for row in recordings) == pytest.approx(sum(manifest.licenses.values())) == kept
    assert all(row["kept_seconds"] + sum(dropped(row).values()) == pytest.approx(row["duration"]) for row in recordings)
    ids = sorted(row["id"] for row in windows)
    assert sorted(cut.id for cut in lhotse.CutSet.from_shar(in_dir=corpus / "shar")) == ids
    assert sorted(entry["id"] for file in corpus.glob("nemo/*") for entry in load_jsonl(file)) == ids
    listed = [
        line.split(maxsplit=1)[1] for file in corpus.glob("espnet/*/wav.scp") for line in file.read_text().splitlines()
    ]
    silent = {row["id"] for row in windows if row["task"] == "nospeech"}
    assert len(listed) == len(ids) - len(silent)
    assert set(listed) == {str(clip) for clip in corpus.glob("audio/*/*/*/*") if clip.stem not in silent}
    credited = [line.split('"')[1] for line in (corpus / "attribution.csv").read_text().splitlines()[1:]]
    assert credited == sorted({row["recording_id"] for row in windows})
    return True


@pytest.fixture(scope="module")
def one_split(recipe):
    return recipe.changed(splits={"dev": 0, "test": 0})


@pytest.fixture(scope="module")
def built(sample, corpus, tmp_path_factory, one_split):
    """Bread has a whole copy. Stars comes with a translation, and a compilation quotes it between two other talks."""
    raw = tmp_path_factory.mktemp("takedown") / "raw"
    shutil.copytree(sample, raw, ignore=shutil.ignore_patterns("Stars*", "Bicycle*"))
    recordings, supervisions = layouts.lhotse_cuts(raw, "stars", translated=True)
    recordings.to_file(raw / "recordings.jsonl")
    supervisions.to_file(raw / "supervisions.jsonl")
    pieces = [*speech("beans")[1], *speech("stars")[1][:2]]
    write(
        raw / "mix.wav",
        np.concatenate([utterance.samples for utterance in pieces] + [np.zeros(16_000 * 30), speech("bicycle")[0]]),
    )
    write(raw / "mix.txt", "\n".join([utterance.text for utterance in pieces] + transcript("bicycle")))
    shutil.copytree(corpus / "evidence", raw.parent / "evidence")
    owsmith.build(raw, raw.parent / "corpus", recipe=one_split, formats=FORMATS, evidence=raw.parent / "evidence")
    return raw.parent


@pytest.fixture
def copy(built, tmp_path):
    """With evidence that is no longer used, too."""
    shutil.copytree(built / "evidence", shutil.copytree(built / "corpus", tmp_path / "corpus") / "evidence")
    return tmp_path / "corpus"


def clips_of(corpus, *names):
    return [row["audio"]["bytes"] for row in rows(corpus / "data") if row["recording_id"] in names]


@pytest.mark.parametrize("name", ["bread", "bread-again"])
def test_neither_a_recording_nor_its_copy_is_left_or_comes_back(built, copy, one_split, name):
    clips, others = clips_of(copy, "bread"), [row for row in rows(copy / "data") if row["recording_id"] != "bread"]
    text = transcript("bread-again" if name == "bread-again" else "bread")
    assert len(traces(copy, text, clips)) > 20
    assert owsmith.takedown(copy, videos=name).removed == {str(copy): ["bread", "bread-again"]}
    assert traces(copy, text, clips) == [] and is_consistent(copy)
    assert rows(copy / "data") == others and ledger(copy)[name]["reason"] == "taken_down"

    shutil.rmtree(copy / "evidence")  # so that the copy is measured afresh
    owsmith.build(list((built / "raw").glob("[BT][ri]*.webm")), copy, recipe=one_split, formats=FORMATS)
    assert traces(copy, text, clips) == [] and is_consistent(copy)
    assert ledger(copy)["bread-again"]["reason"] == "taken_down"


def test_translations_and_an_excerpt_in_another_recording_are_removed_too(built, copy, one_split):
    text, clips = [*transcript("stars"), *GERMAN], clips_of(copy, "stars")
    assert {row["task"] for row in rows(copy / "data") if row["recording_id"] == "stars"} == {"asr", "st"}
    assert owsmith.takedown(copy, channels="anna").removed == {str(copy): ["mix", "stars"]}
    assert traces(copy, text, clips) == [] and is_consistent(copy)
    assert owsmith.read_manifest(copy).translated == {}
    owsmith.build(built / "raw", copy, recipe=one_split, formats=FORMATS)
    assert traces(copy, text, clips) == [] and is_consistent(copy)
    kept = " ".join(row["text"] for row in rows(copy / "data") if row["recording_id"] == "mix")
    assert all(line in kept for line in transcript("beans")) and "flat tire" in kept


@pytest.mark.parametrize(("form", "folder"), [("shar", "shar"), ("nemo", "audio")])
def test_a_window_with_some_taken_down_speech_is_removed_whole(built, tmp_path, one_split, form, folder):
    out, evidence = tmp_path / "out", shutil.copytree(built / "evidence", tmp_path / "evidence")
    recipe = one_split.changed(dedup={"enabled": False})
    owsmith.build(built / "raw", out, recipe=recipe, formats=[form], evidence=evidence)
    before = ledger(out)["mix"]["kept_seconds"]
    owsmith.takedown(out, videos="stars", evidence=evidence)
    assert (
        traces(out, transcript("stars"))
        == traces(evidence, transcript("stars"))
        == traces(out / folder, transcript("beans"))
        == []
    )
    row = ledger(out)["mix"]
    assert 0 < row["kept_seconds"] == pytest.approx(before - dropped(row)["taken_down"]) and row["reason"] is None
    assert traces(out / folder, transcript("bicycle"))


def test_a_takedown_that_is_killed_while_moving_files_is_finished_by_the_next(copy, monkeypatch):
    move, left = storage.move, [8]

    def failing(source, target):
        left[0] -= 1
        return move(source, target) if left[0] > 0 else 1 / 0

    clips = clips_of(copy, "bread")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(storage, "move", failing)
        owsmith.takedown(copy, videos="bread")
    assert owsmith.verify(copy) == {} and ledger(copy)["bread"]["kept_seconds"]
    owsmith.takedown(copy, videos="bread")
    assert traces(copy, transcript("bread"), clips) == [] and is_consistent(copy)


def test_a_crawl_loses_the_video_and_passes_the_takedown_on_to_what_is_built_from_it(monkeypatch, tmp_path):
    site, raw = busy_site().install(monkeypatch.setattr), tmp_path / "raw"
    crawl(address("bread"), raw)
    report = owsmith.takedown(raw, videos=[address("bread"), "unheard-of"], channels=channel_id("garage"))
    assert (report.removed, report.not_found) == ({str(raw): [video_id("bread")]}, [channel_id("garage"), "unheard-of"])
    assert traces(raw, transcript("bread")) == []
    site.videos[video_id("new")] = Video("new", "garage")
    crawl([QUERY, "@kitchen", "@garage"], raw, depth=0)
    assert fetched(raw) == {"tides", "again"} and site.asked("watch").count("bread") == 1
    assert {outcomes(raw)[name] for name in ("bread", "bicycle", "new")} == {"refused taken_down"}
    owsmith.build(raw / channel_id("kitchen"), tmp_path / "corpus")
    assert ledger(tmp_path / "corpus")[video_id("again")]["reason"] == "taken_down"
    assert traces(tmp_path / "corpus", transcript("bread")) == []


def test_the_command_and_its_mistakes(copy, tmp_path):
    arguments = [sys.executable, "-m", "owsmith", "takedown", copy, "--video", "tides", "--video", "tidez"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert result.returncode == 1 and "removed tides" in result.stdout and "tidez is in none" in result.stderr
    for folder, asked, message in [
        (copy, {}, "something to remove"),
        (copy, {"channels": "@someone"}, "gives no channel id"),
        (tmp_path, {"videos": "x"}, "neither a corpus nor a crawl"),
        (copy, {"videos": "x", "evidence": tmp_path / "absent"}, "does not exist"),
    ]:
        with pytest.raises(UserError, match=message):
            owsmith.takedown(folder, **asked)
    (copy / "takedowns.parquet").write_text("damaged")
    with pytest.raises(UserError, match="restore it"):
        owsmith.build(copy, tmp_path / "next")


def timed(texts, **options):
    return [
        TimedLine(line.text, [(word.text, word.start) for word in line.alignment.words])
        for line in spoken(texts, **options)
    ]


@given(st.integers(0, 2**32))
def test_a_copy_is_known_under_other_captions_and_another_reading_is_not(seed):
    rng, text, other_text = random.Random(seed), made_up_text(seed, 12), made_up_text(seed + 1, 16)
    known, first = fingerprint_text(timed(text)), rng.randrange(6)
    copy = timed([*other_text[:8], *text[first : first + 6], *other_text[8:]], start=rng.uniform(0, 99), jitter=0.02)
    copy[10] = copy[10]._replace(words=[(word[::-1], start) for word, start in copy[10].words])
    assert lines_with_matching_text(copy, known) == set(range(8, 14))
    assert lines_with_matching_text(timed(text, voice=1), known) == set()
    assert lines_with_matching_text(timed(text, voice=1), fingerprint_text([TimedLine(line) for line in text])) == set(
        range(12)
    )


@pytest.mark.model_free
def test_a_format_1_entry_finds_copies_that_the_universal_aligner_times_differently():
    def timed(voice, is_universal):
        lines = spoken(made_up_text(0, 3), voice)
        return [TimedLine(line.text, [word[:2] for word in line.alignment.words], is_universal) for line in lines]

    format_1 = Takedowns({"gone": fingerprint_text(timed(0, False))})
    with_audio = replace(format_1, audio=frozenset({BlockedAudio("gone", "digest", bytes(24))}))
    assert format_1.copied_lines(timed(1, True), {}, b"") == {0, 1, 2}
    assert not format_1.copied_lines(timed(1, False), {}, b"")
    assert not with_audio.copied_lines(timed(1, True), {}, b"")
