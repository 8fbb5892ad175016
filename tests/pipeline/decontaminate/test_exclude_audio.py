"""Test that a test set is found by its sound."""

import json
import shutil
from dataclasses import replace

import layouts
import numpy as np
import pytest
from exclusions import OTHER, excluded
from layouts import lines, speech, write
from support import made_up_text, measured, rows, select, selected, spoken

import owsmith
from owsmith import Reason
from owsmith.models.audio_source import InMemoryAudio
from owsmith.pipeline.decontaminate import audio
from owsmith.pipeline.decontaminate.store import write_exclusions
from owsmith.pipeline.decontaminate.test_sets import read_test_set
from owsmith.pipeline.evidence import load_evidence
from owsmith.pipeline.fingerprints.audio import fingerprint_audio
from owsmith.schemas.evidence import TrackKind
from owsmith.schemas.recording import Span


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """Recordings under captions in another language: the sample's speech, quieter and later, and other speech."""
    folder, found = tmp_path_factory.mktemp("copies"), []
    for name, source in (("copy", "stars"), ("other", "tides")):
        samples, said = speech(source)
        made = spoken(made_up_text(1, len(said)), language="deu")
        placed = [
            replace(line, alignment=replace(line.alignment, span=Span(each.start + 0.5, each.end + 0.5)))
            for line, each in zip(made, said, strict=True)
        ]
        marks = fingerprint_audio(InMemoryAudio(np.pad(samples / 2, (8000, 0))))
        found.append(selected(folder, name, placed, audio_fingerprint=marks))
    return found


def heard(tmp_path, exclusion, selections):
    found = select(tmp_path, selections, exclusion)
    return {name: [at for at, why in enumerate(found[name].reasons) if why == Reason.EXCLUDED] for name in found}


def nemo_segment(folder):
    samples, said = speech()
    write(folder / "a.wav", samples)
    entry = {"audio_filepath": "a.wav", "offset": said[1].start, "duration": said[2].end - said[1].start, "text": "x"}
    write(folder / "test.jsonl", lines([entry, entry | {"offset": 0, "duration": 0.1, "text": ""}]))


def stm_segment(folder):
    samples, said = speech()
    write(folder / "sph/talk.wav", samples)
    segments = [f"{said[1].start} {said[2].end} <o> x", f"{said[3].start} 99 <o> ignore_time_segment_in_scoring"]
    write(folder / "stm/talk.stm", lines(f"talk 1 s {segment}" for segment in segments))


def archive_of_audio(folder):
    layouts.write_tar(
        folder / "test.tar.gz", {f"test/{n}.wav": layouts.encoded(speech()[1][n].samples) for n in (1, 2)}
    )


@pytest.mark.parametrize("layout", [nemo_segment, stm_segment, archive_of_audio])
def test_a_test_sets_audio_is_found_under_any_text_and_only_its_segments_count(tmp_path, recipe, copies, layout):
    layout(tmp_path / "held")
    exclusion = owsmith.ExcludeTestSets(recipe, [tmp_path / "held"])
    assert heard(tmp_path, exclusion, copies) == {"copy": [1, 2], "other": []}


def test_remembered_audio_is_found_in_unlabelled_speech(tmp_path, recipe, copies):
    nemo_segment(tmp_path / "held")
    write_exclusions(owsmith.ExcludeTestSets(recipe, [tmp_path / "held"]).test_sets, str(tmp_path))
    shutil.rmtree(tmp_path / "held")
    evidence = load_evidence(copies[0].measured)
    lines = [replace(line, raw="", text="") for line in evidence.lines]
    copy = measured(tmp_path, "copy", lines, kind=TrackKind.UNLABELLED, audio_fingerprint=evidence.audio_fingerprint)
    part = replace(copies[0], measured=copy, kinds=(TrackKind.UNLABELLED,) * len(lines))
    assert heard(tmp_path, owsmith.ExcludeTestSets(recipe, [], tmp_path), [part]) == {"copy": [1, 2]}


@pytest.mark.parametrize(
    ("layout", "sentences", "recordings"),
    [
        (layouts.yodas2, 5, 1),
        (layouts.librispeech, 5, 5),
        (layouts.lhotse_pair, 9, 1),
        (layouts.owsm_dump, 9, 2),
        (layouts.hugging_face, 5, 5),
        (layouts.common_voice, 6, 5),
    ],
)
def test_the_layouts_that_a_build_reads_give_their_text_and_audio(tmp_path, recipe, layout, sentences, recordings):
    layout(tmp_path / "held")
    exclusion = owsmith.ExcludeTestSets(recipe, [tmp_path / "held"])
    assert [(each.sentences, each.recordings) for each in exclusion.test_sets] == [(sentences, recordings)]
    assert excluded(tmp_path, exclusion, [OTHER, speech()[1][0].text]) == [1]


def test_workers_give_the_same_fingerprints(tmp_path, monkeypatch):
    layouts.yodas1(tmp_path)
    clips = read_test_set(str(tmp_path)).clips
    alone = audio.fingerprint_clips(clips)
    monkeypatch.setattr(audio, "_MAX_IN_PROCESS_CLIPS", 0)
    monkeypatch.setattr(audio, "Pool", lambda _: owsmith.pipeline.runtime.runner.Pool(2))  # the suite's, which are warm
    assert audio.fingerprint_clips(clips) == alone and alone[0] == 5


@pytest.mark.parametrize("kept", ["data/", "shar/"])
def test_a_corpus_of_ours_is_a_test_set_in_any_format(corpus, tmp_path, kept):
    other = ({"data", "shar"} - {kept[:-1]}).pop()
    copy = shutil.copytree(corpus, tmp_path / "held/corpus", ignore=shutil.ignore_patterns(other))
    manifest = json.loads((copy / "manifest.json").read_text())
    manifest["files"] = [file for file in manifest["files"] if not file["path"].startswith(other)]
    (copy / "manifest.json").write_text(json.dumps(manifest))
    windows = rows(corpus / "data")
    for path in (copy, copy.parent):
        contents = read_test_set(str(path))
        found = {sentence for passage in contents.passages for sentence in passage.sentences}
        assert found == {segment["text"] for row in windows for segment in row["segments"]}
        assert len(contents.clips) == len(windows)
