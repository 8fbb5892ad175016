"""Translated tracks, silence, relabelling and restored style, in whole builds with the real models."""

import shutil

import lhotse
import numpy as np
import pytest
from support import dropped, ledger, load_audio, rows, sample_file, save_audio

import owsmith
from owsmith.language.words import split_words
from owsmith.pipeline.evidence import read_evidence

GERMAN_STARS = [
    "In einer klaren Nacht sieht man ein paar tausend Sterne.",
    "Ihr Licht brach auf, lange bevor wir geboren wurden.",
    "Gib deinen Augen eine halbe Stunde, um sich an die Dunkelheit zu gewöhnen.",
    "Suche dann ein blasses Band, das den ganzen Himmel kreuzt.",
    "Das ist unsere eigene Galaxie, von innen gesehen.",
]
FRENCH_BREAD = {  # by the English lines that each spans
    (0, 0): "Le bon pain demande de la farine, de l'eau, du sel et beaucoup de patience.",
    (1, 2): "Mélangez le soir et couvrez le bol d'un linge humide. Au matin, la pâte aura doublé.",
    (3, 3): "Pliez-la doucement, pour que l'air reste à l'intérieur.",
    (5, 7): "Quand la croûte est foncée, frappez dessous. Un son creux dit qu'il est cuit. Laissez-le refroidir.",
}
EVERYTHING = {"nospeech": {"share": 1}, "translations": {"unchecked": True}}
REPAIRS = {
    "relabel": {"model": "openai/whisper-base"},
    "restore": {"model": "google/flan-t5-small"},
}


def write_track(path, cues):
    def stamp(time):
        return f"00:{int(time // 60):02}:{time % 60:06.3f}"

    path.write_text("WEBVTT\n\n" + "".join(f"{stamp(a)} --> {stamp(b)}\n{text}\n\n" for (a, b), text in cues))


@pytest.fixture(scope="module")
def raw(sample, tmp_path_factory):
    folder = tmp_path_factory.mktemp("repairs")
    names = ("bread", "stars", "tides", "beans")
    audio = {name: load_audio(sample_file(sample, name, "webm")) for name in (*names, "bicycle")}
    cues = {name: owsmith.read_captions(sample_file(sample, name, "vtt")).cues for name in names}
    audio["bread"] = np.concatenate([audio["bread"], np.zeros(8 * 16_000)])
    for name, samples in audio.items():
        save_audio(folder / f"{name}.wav", samples)
    for name in ("bread", "tides"):
        write_track(folder / f"{name}.en.vtt", [(cue.span, cue.text) for cue in cues[name]])
    bread = cues["bread"]
    french = [((bread[a].span.start + 0.1, bread[b].span.end + 0.2), text) for (a, b), text in FRENCH_BREAD.items()]
    write_track(folder / "bread.fr.vtt", french)
    write_track(folder / "bread.de.vtt", [((2.5 + 4 * at, 6 + 4 * at), text) for at, text in enumerate(GERMAN_STARS)])
    write_track(folder / "stars.de.vtt", zip((cue.span for cue in cues["stars"]), GERMAN_STARS, strict=True))
    write_track(folder / "beans.en.vtt", [(cue.span, " ".join(split_words(cue.text)).upper()) for cue in cues["beans"]])
    return folder


@pytest.fixture(scope="module")
def build(raw, recipe, tmp_path_factory):
    evidence = tmp_path_factory.mktemp("evidence")

    def built(formats=("parquet",), base=recipe, **tables):
        out, settings = tmp_path_factory.mktemp("corpus"), base.changed(splits={"dev": 0, "test": 0}, **tables)
        owsmith.build(raw, out, recipe=settings, evidence=evidence, formats=formats, workers=2)
        return out

    built.evidence = evidence
    return built


@pytest.fixture(scope="module")
def plain(build):
    return build(**EVERYTHING, formats=["parquet", "shar", "espnet", "nemo"])


@pytest.fixture(scope="module")
def repaired(build, plain):
    return build(**EVERYTHING, **REPAIRS)


def windows(corpus, name, task="asr"):
    return [row for row in rows(corpus / "data") if (row["recording_id"], row["task"]) == (name, task)]


def test_another_track_is_timed_by_the_aligned_one_and_one_of_other_audio_is_left_out(plain):
    first, second = windows(plain, "bread", "st")
    assert [segment["text"] for row in (first, second) for segment in row["segments"]] == list(FRENCH_BREAD.values())
    assert (first["language"], first["target_language"], first["repairs"]) == ("eng", "fra", ["matched_track"])
    assert first["transcript"].endswith("stays inside.") and second["transcript"].startswith("When the crust")
    assert first["start"] + first["duration"] < 16 and second["start"] > 19.2  # the untranslated line lies between


def test_a_lone_translation_is_timed_by_its_cues_and_is_no_transcript(plain):
    (row,) = windows(plain, "stars", "st")
    assert not windows(plain, "stars")
    assert (row["language"], row["target_language"], row["transcript"]) == ("eng", "deu", None)
    assert (row["text"], row["repairs"]) == (" ".join(GERMAN_STARS), ["caption_timed"])
    assert [row["start"] + each["start"] for each in row["segments"]] == pytest.approx(
        [0.3, 4, 7.3, 10.8, 14.5], abs=0.4
    )


def test_silence_becomes_a_row_in_each_format_that_can_hold_it(plain):
    (row,) = (row for row in rows(plain / "data") if row["task"] == "nospeech")
    assert (row["recording_id"], row["text"], row["repairs"]) == ("bread", "", ["sampled_silence"])
    assert row["start"] > 29.3 and row["duration"] > 6
    assert row["id"] in {cut.id for cut in lhotse.CutSet.from_shar(in_dir=plain / "shar")}
    assert row["id"] in (plain / "nemo/train.nospeech.jsonl").read_text()
    assert all(row["id"] not in (plain / name).read_text() for name in ("nemo/train.jsonl", "espnet/train/text"))


def test_every_kept_second_is_counted_once(plain, repaired):
    for corpus in (plain, repaired):
        manifest, own = (
            owsmith.read_manifest(corpus),
            [row for row in rows(corpus / "data") if row["repairs"] != ["matched_track"]],
        )
        total = pytest.approx(sum(row["duration"] for row in own))
        assert sum(row["kept_seconds"] for row in ledger(corpus).values()) == total
        assert manifest.seconds["kept"] == total and manifest.kept["eng"]["train"] == total


def test_the_whisper_recipe_drops_what_looks_machine_made_and_translations_out_of_english(build, plain):
    corpus = build(base=owsmith.load_recipe("whisper"))
    assert {row["task"] for row in rows(corpus / "data")} <= {"asr", "nospeech"}
    assert ledger(corpus)["stars"]["reason"] == "wrong_language"
    assert {row["machine_made"] for row in rows(corpus / "data")} == {False}


def test_relabelling_adds_rows_for_wrong_missing_and_absent_captions_and_changes_no_other(plain, repaired):
    assert "model" not in {row["label_source"] for row in rows(plain / "data")}
    added = [row for row in windows(repaired, "tides") if row["label_source"] == "model"]
    assert [row for row in windows(repaired, "tides") if row not in added] == windows(plain, "tides")
    assert [round(row["start"]) for row in added] == pytest.approx([9, 26], abs=1.5)
    assert all(row["repairs"] == ["relabelled"] and "subscribe" not in row["text"] for row in added)
    assert dropped(ledger(plain)["tides"])["mismatch"] > 4 > 0.5 > dropped(ledger(repaired)["tides"]).get("mismatch", 0)
    assert (ledger(plain)["bicycle"]["reason"], ledger(repaired)["bicycle"]["reason"]) == ("no_captions", None)
    assert "take off the wheel" in " ".join(row["text"] for row in windows(repaired, "bicycle"))


def test_restoring_changes_the_style_and_no_word(plain, repaired):
    (before,), (after,) = windows(plain, "beans"), windows(repaired, "beans")
    assert before["text"].isupper() and not before["repairs"]
    assert after["text"].startswith("Plant your beans") and after["text"].endswith(".")
    assert split_words(after["text"]) == split_words(before["text"]) and after["repairs"] == ["restored"]
    assert windows(repaired, "bread") == windows(plain, "bread")


def test_a_models_lines_are_stored_and_must_pass_the_aligner(build, repaired):
    before = {file: file.stat().st_mtime_ns for file in build.evidence.glob("*/*")}
    corpus = build(**EVERYTHING, relabel=REPAIRS["relabel"])
    assert {file: file.stat().st_mtime_ns for file in build.evidence.glob("*/*")} == before
    lines = [line for line in rows(corpus / "ledger/lines") if line["label_source"] == "model"]
    exact, inexact = ([line["score"] for line in lines if (line["char_error"] == 0) == it] for it in (True, False))
    assert min(exact) > np.median(inexact) + 0.2
    assert {line["witness_gain"] for line in lines} == {None}  # one Whisper does not vouch for another
    with pytest.raises(owsmith.UserError, match="would check its own work"):
        build(relabel={"model": "facebook/wav2vec2-base-960h"})


def test_a_takedown_reaches_what_repairs_made(build, repaired, tmp_path):
    corpus, evidence = (
        shutil.copytree(repaired, tmp_path / "corpus"),
        shutil.copytree(build.evidence, tmp_path / "evidence"),
    )
    owsmith.takedown(corpus, videos=["bread", "bicycle", "beans", "stars"], evidence=evidence, workers=2)
    assert {row["recording_id"] for row in rows(corpus / "data")} == {"tides"}
    assert {read_evidence(str(file)).recording_id for file in evidence.glob("*/*")} == {"tides"}
    manifest = owsmith.read_manifest(corpus)
    assert not manifest.translated and manifest.kept["eng"]["train"] == pytest.approx(manifest.seconds["kept"])


@pytest.mark.parametrize("form", ["shar", "nemo"])
def test_every_kind_of_row_is_carried_over_from_any_format(repaired, tmp_path, form):
    corpus = shutil.copytree(repaired, tmp_path / "corpus")
    (tmp_path / "empty").mkdir()
    for formats in ([form], ["parquet"]):
        owsmith.build(tmp_path / "empty", corpus, formats=formats, workers=2)
    assert {row["task"] for row in rows(corpus / "data")} == {"asr", "st", "nospeech"}
    assert owsmith.read_manifest(corpus) == owsmith.read_manifest(repaired)


def test_the_same_audio_with_only_foreign_subtitles_is_a_duplicate_and_a_leak(raw, sample, build, tmp_path):
    for split, track in (("test", raw / "stars.de.vtt"), ("train", sample_file(sample, "stars", "vtt"))):
        (folder := tmp_path / "raw" / split).mkdir(parents=True)
        shutil.copy(raw / "stars.wav", folder)
        shutil.copy(track, folder / ("stars.de.vtt" if split == "test" else "stars.en.vtt"))
    recipe = owsmith.load_recipe().changed(**EVERYTHING)
    owsmith.build(tmp_path / "raw", tmp_path / "corpus", recipe=recipe, evidence=build.evidence, workers=2)
    assert {row["recording_id"] for row in rows(tmp_path / "corpus/data")} == {"test/stars"}
    assert ledger(tmp_path / "corpus")["train/stars"]["reason"] == "duplicate"
    findings = owsmith.audit(tmp_path / "corpus", tmp_path / "audit", workers=2)["findings"]
    assert "split_leaks" in [finding["kind"] for finding in findings]
