"""Audit a dataset in each of five formats, with the real models, and load its two copies with the format's library."""

import gzip
import json
import shutil

import datasets
import layouts
import lhotse
import pytest
from layouts import lines, write

import owsmith
from owsmith.pipeline.annotate.copies import Copies
from owsmith.pipeline.annotate.kaldi import copy_kaldi
from owsmith.pipeline.annotate.run import write_back
from owsmith.pipeline.annotate.verdicts import Verdict
from owsmith.pipeline.ingest.discover import find_manifests

WRONG = "Please remember to subscribe and to ring the little bell."
VERDICTS = ["kept", "mismatch", "kept", "kept", "kept"]


@pytest.fixture(scope="module")
def audited(tmp_path_factory, recipe):
    """Return the input, its annotated copy, its cleaned copy and the report. In each dataset, row 1 is wrong."""
    raw = tmp_path_factory.mktemp("write back") / "mine"
    audio, said = layouts.speech()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layouts, "speech", lambda: (audio, [said[0], said[1]._replace(text=WRONG), *said[2:]]))
        for layout in (layouts.nemo, layouts.kaldi, layouts.hugging_face, layouts.common_voice):
            layout(raw / layout.__name__)
        lhotse.CutSet.from_manifests(*layouts.lhotse_cuts(raw / "lhotse", "cuts")).to_file(raw / "lhotse/cuts.jsonl.gz")
    write(raw / "odd/both.wav", audio[: round(16_000 * said[1].end)])
    write(
        raw / "odd/short.csv", f'path,text,note\r\nboth.wav,"{said[0].text}","two\r\nlines"\r\n\r\nabsent.wav,Hello\r\n'
    )
    write(raw / "odd/broken.jsonl", lines([{"audio_filepath": "absent.wav", "text": "Hello"}, "{not JSON"]))
    out = raw / "audit"
    # The datasets all have the same speech, which must not count against them.
    (raw / "common_voice/en/test.tsv").unlink()
    report = owsmith.audit(
        raw, out, recipe=recipe.changed(dedup={"enabled": False}, splits={"dev": 0, "test": 0}), license="CC0"
    )
    return raw, out / "annotated/mine", out / "cleaned/mine", report


def without_second(items):
    return [items[0], *items[2:]]


def test_nemo(audited):
    given, annotated, cleaned = ((folder / "nemo/manifest.json").read_text().splitlines() for folder in audited[:3])
    assert cleaned == without_second(given)
    rows = list(map(json.loads, annotated))
    assert [row.pop("owsmith_verdict") for row in rows] == VERDICTS
    assert [row.pop("owsmith_score") > 0.5 for row in rows] == [verdict == "kept" for verdict in VERDICTS]
    assert [list(row.items()) for row in rows] == [list(json.loads(line).items()) for line in given]


def test_kaldi(audited):
    given, annotated, cleaned = (folder / "kaldi/data/all" for folder in audited[:3])
    (recordings, supervisions, _), (recordings_left, left, _) = (
        lhotse.kaldi.load_kaldi_data_dir(folder, 16_000) for folder in (given, cleaned)
    )
    assert (recordings_left, list(left)) == (recordings, without_second(list(supervisions)))
    for file in given.iterdir():
        assert (annotated / file.name).read_bytes() == file.read_bytes()
        assert (cleaned / file.name).read_text().splitlines() == [
            line for line in file.read_text().splitlines() if not line.startswith("kaldi_1 ")
        ]
    assert (annotated / "utt2owsmith_verdict").read_text().split()[1::2] == VERDICTS


def test_lhotse(audited):
    (given,), (annotated,), (cleaned,) = (
        lhotse.load_manifest(folder / "lhotse/cuts.jsonl.gz") for folder in audited[:3]
    )
    assert cleaned == given.filter_supervisions(lambda supervision: supervision.text != WRONG) != given
    assert [supervision.owsmith_verdict for supervision in annotated.supervisions] == VERDICTS
    assert cleaned.load_audio().shape == (1, given.num_samples)


def test_common_voice(audited):
    given, annotated, cleaned = (folder / "common_voice/en/validated.tsv" for folder in audited[:3])
    header, *rows = given.read_text().splitlines()
    assert cleaned.read_text().splitlines() == [header, *without_second(rows)]
    assert [line.rsplit("\t", 2)[:2] for line in annotated.read_text().splitlines()] == [
        list(pair) for pair in zip([header, *rows], ["owsmith_verdict", *VERDICTS], strict=False)
    ]
    assert len(cleaned.with_name("train.tsv").read_text().splitlines()) == 2


def test_hugging_face(audited, tmp_path):
    given, annotated, cleaned = (
        datasets.Dataset.from_parquet(
            str(folder / "hugging_face/data/train-00000-of-00001.parquet"), cache_dir=tmp_path
        )
        for folder in audited[:3]
    )
    assert (cleaned.features, cleaned.to_list()) == (given.features, without_second(given.to_list()))
    assert list(annotated["owsmith_verdict"]) == VERDICTS and annotated.features["audio"] == given.features["audio"]
    assert annotated.select_columns(given.column_names).to_list() == given.to_list()


def test_missing_words_missing_audio_and_broken_rows_are_bad(audited):
    _, annotated, cleaned, report = audited
    assert (annotated / "odd/short.csv").read_text().split('"two\nlines",')[1] == (
        "uncaptioned_speech,0.0\n\nabsent.wav,Hello,,no_audio,\n"
    )
    assert (cleaned / "odd/short.csv").read_text().split() == ["path,text,note"]
    assert (annotated / "odd/broken.jsonl").read_text().endswith('"no_audio", "owsmith_score": null}\n{not JSON\n')
    assert not (cleaned / "odd/broken.jsonl").read_text()
    assert report["written_back"]["rows"] - report["written_back"]["cleaned_rows"] == 10


def test_the_copies_are_no_input_unless_they_are_named(audited):
    raw, _, cleaned, _ = audited
    assert not any("audit" in manifest.name for manifest in find_manifests([str(raw)], {}))
    assert find_manifests([str(cleaned)], {})
    with pytest.raises(owsmith.UserError, match="replace its own input"):
        owsmith.audit(cleaned, raw / "audit")


@pytest.mark.model_free
def test_a_cleaned_kaldi_directory_loses_the_speakers_and_recordings_that_are_left_with_nothing(tmp_path):
    tables = {
        "wav.scp": "r1 a.wav\nr2 b.wav\n", "segments": "u1 r1 0 1\nu2 r1 1 2\nu3 r2 0 1\n",
        "text": "u1 a\nu2 b\nu3 c\n",
        "utt2spk": "u1 s1\nu2 s1\nu3 s2\n", "spk2utt": "s1 u1 u2\ns2 u3\n", "spk2gender": "s1 f\ns2 m\n",
    }  # fmt: skip
    for name, content in tables.items():
        write(tmp_path / "data" / name, content)
    (manifest,) = find_manifests([str(tmp_path / "data")], {})
    entries = [("u1", [Verdict("kept", 1.0)]), ("u2", [Verdict("mismatch")]), ("u3", [Verdict("mismatch")])]
    copy_kaldi(manifest, iter(entries), Copies(str(tmp_path / "annotated/wav.scp"), str(tmp_path / "cleaned/wav.scp")))
    assert {file.name: file.read_text() for file in (tmp_path / "cleaned").iterdir()} == {
        name: content.splitlines(keepends=True)[0].replace(" u2", "") for name, content in tables.items()
    }


@pytest.mark.model_free
def test_a_damaged_manifest_is_passed_over_and_a_copy_that_cannot_be_written_stops_the_audit(tmp_path):
    raw, out = tmp_path / "raw", tmp_path / "audit"
    (out / "ledger/recordings").mkdir(parents=True)
    write(raw / "rows.jsonl", lines([{"audio_filepath": "absent.wav", "text": "Hello"}]))
    (raw / "cut.jsonl.gz").write_bytes(gzip.compress((raw / "rows.jsonl").read_bytes())[:-9])
    assert write_back([str(raw)], owsmith.load_recipe(), str(out), False)["rows"] == 1
    shutil.rmtree(out / "cleaned")
    (out / "cleaned").touch()
    with pytest.raises(NotADirectoryError):
        write_back([str(raw)], owsmith.load_recipe(), str(out), False)
