"""Test builds from well-known corpora as they are distributed, with the real models."""

import json
from itertools import pairwise

import distributed
import pytest
from distributed import SAID
from layouts import GERMAN, Said, lines, write
from support import ledger, load_audio, rows

import owsmith
from owsmith.io import storage
from owsmith.pipeline.ingest.detect import read_utterances
from owsmith.pipeline.ingest.discover import find_inputs, list_task, listing_tasks
from owsmith.pipeline.ingest.join import parent_from_id
from owsmith.schemas.corpus import UnreadFiles

EMILIA_YODAS_ID = "emilia_yodas/EN-B000000/EN_tKvmUvxYZXI_W000006"
VOXPOPULI_ID = "20180314-0900-PLENARY-13-en_20180314-16:42:26_5"


def real_speech(shared_data):
    """Return five consecutive clips of LJ Speech."""
    clips = map(json.loads, (shared_data / "speech/clips.jsonl").read_text().splitlines())
    said, start = [], 0.0
    for clip in [clip for clip in clips if clip["set"] == "ljspeech" and '"' not in clip["text"]][:5]:
        samples = load_audio(shared_data / "speech" / clip["path"])
        samples = samples[: len(samples) // 160 * 160]
        said.append(Said(clip["text"], start, start := round(start + len(samples) / 16_000, 2), samples))
    return said


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("demo", marks=pytest.mark.slow),
        pytest.param("real speech", marks=[pytest.mark.slow, pytest.mark.shared]),
    ],
)
def said(request):
    return SAID if request.param == "demo" else real_speech(request.getfixturevalue("shared_data"))


@pytest.fixture(scope="module")
def built(said, recipe, tmp_path_factory):
    raw = tmp_path_factory.mktemp("distributed") / "raw"
    for writer in distributed.WRITERS:
        writer(raw / writer.__name__, said)
    for name in ("notes/a.pdf", "notes/b.pdf", "old.tar"):
        write(raw / name, "x")
    lenient = recipe.changed(
        input={"columns": distributed.COLUMNS, "licenses": [*recipe.input.licenses, "CC-BY-NC", "CC-BY-SA"]},
        dedup={"enabled": False, "overlap_words": 100},
        splits={"dev": 0, "test": 0},
    )
    return raw.parent / "corpus", owsmith.build(raw, raw.parent / "corpus", recipe=lenient)


@pytest.mark.parametrize(
    ("recording_id", "sentences", "channel_id", "split", "license", "label_source"),
    [
        ("EN_B00000_S00000_W000029", 1, "EN_B00000_S00000", None, "CC-BY-NC-4.0", "automatic"),
        (EMILIA_YODAS_ID, 1, "EN_tKvmUvxYZXI_SPEAKER_00", None, "CC-BY-4.0", "automatic"),
        ("Forum2016_SLASH_forum_DOT_mp3_00007", 1, "Forum2016", "test", "CC-BY-SA", "uploaded"),
        ("a/one", 1, "a/one", None, "unspecified", "uploaded"),
        ("4800_10003_000000", 1, "4800", "dev", "CC-BY-4.0", "uploaded"),
        ("1003119935936341070", 1, "1003119935936341070", "test", "CC-BY-4.0", "uploaded"),
        (VOXPOPULI_ID, 1, "voxpopuli", None, "CC0", "uploaded"),
        ("POD1", 5, "gigaspeech", "test", "unspecified", "uploaded"),
        ("stars_SLASH_stars_DOT_mp3_00000", 1, "stars", None, "CC-BY", "uploaded"),
        ("Talk_2009", 5, "Jane", "dev", "unspecified", "uploaded"),
        ("LJ001", 5, "LJ", None, "public-domain", "uploaded"),
        ("spontaneous-speech-en-1", 1, "abc", "dev", "CC0", "uploaded"),
        ("granary/talk", 5, "granary", None, "unspecified", "automatic"),
        ("vid", 5, "vid", None, "unspecified", "automatic"),
        ("reseg", 5, "owsm_v4_jsonl", None, "CC-BY-3.0", "uploaded"),
        ("timed_table/timed", 5, "S1", None, "unspecified", "uploaded"),
        ("named_columns/own", 5, "Jo", None, "unspecified", "uploaded"),
    ],
)
def test_each_corpus_gives_its_text_times_and_provenance(
    built, said, recording_id, sentences, channel_id, split, license, label_source
):
    corpus, _ = built
    entry, said = ledger(corpus)[recording_id], said[:sentences]
    names = "channel_id", "source_split", "license", "label_source", "language"
    assert [entry[name] for name in names] == [channel_id, split, license, label_source, "eng"]
    own = [line for line in rows(corpus / "ledger/lines") if line["recording_id"] == recording_id]
    # An utterance may be cut at a pause into several lines, of which only the first has the raw text.
    firsts = [index for index, line in enumerate(own) if line["raw_text"]]
    pieces = [own[first:end] for first, end in pairwise([*firsts, len(own)])]
    assert [" ".join(line["text"] for line in cut).lower() for cut in pieces] == [each.text.lower() for each in said]
    times = [time for cut in pieces for time in (cut[0]["caption_start"], cut[-1]["caption_end"])]
    assert times == pytest.approx([time for each in said for time in (each.start, each.end)], abs=0.1)
    # The corpora share their text, so what one holds out stays out of the others.
    assert {line["reason"] for line in own} <= {None, "held_out_text"}


def test_the_ledger_has_the_source_ids_and_the_summary_what_was_not_read(built):
    corpus, manifest = built
    assert len(ledger(corpus)) == len(distributed.WRITERS)
    assert {"POD1_S0000004", "en000_1_vid_2", "U3", "reseg-1"} <= {
        it["utterance_id"] for it in rows(corpus / "ledger/lines")
    }
    assert manifest.unread == {".pdf": UnreadFiles(2, "notes/a.pdf"), ".tar": UnreadFiles(1, "old.tar")}


def utterances(folder):
    return [
        each.recording
        for found in find_inputs(str(folder))
        if hasattr(found, "reader")
        for each in read_utterances(found)
    ]


@pytest.mark.model_free
def test_granary_has_its_transcript_and_its_translation_in_both_forms(tmp_path):
    distributed.granary(tmp_path / "a")
    distributed.yodas_granary(tmp_path / "b", SAID, "<de>", "In English.")
    for name, language, target, translation in (("a", "eng", "deu", GERMAN[0]), ("b", "deu", "eng", "In English.")):
        recording = utterances(tmp_path / name)[0]
        (part,) = recording.parts
        assert (recording.language, part.cues[0].text) == (language, SAID[0].text)
        assert [(each.language, each.cues[0].text) for each in part.translations] == [(target, translation)]


@pytest.mark.model_free
def test_corpora_that_forbid_commercial_use_say_so(tmp_path):
    distributed.emilia(tmp_path / "a", pack=distributed.unpack)
    write(tmp_path / "b/EN_B00000.jsonl", next(tmp_path.glob("a/*/*.json")).read_bytes())
    distributed.stm(tmp_path / "TEDLIUM_release-3")
    assert sorted(each.license for each in utterances(tmp_path)) == 2 * ["CC-BY-NC-4.0"] + 5 * ["CC-BY-NC-ND-3.0"]


@pytest.mark.model_free
@pytest.mark.parametrize(
    ("folder", "license"), [("Emilia/EN", "CC-BY-NC-4.0"), ("Emilia-YODAS/EN", "CC-BY-4.0"), ("mine/EN", "unspecified")]
)
def test_emilias_folder_gives_its_licence_whatever_the_keys(tmp_path, folder, license):
    distributed.webdataset(tmp_path / folder)
    assert {each.license for each in utterances(tmp_path)} == {license}


@pytest.mark.model_free
@pytest.mark.parametrize(("fields", "span"), [({"audio_filepath": "talk.wav"}, (1, 3)), ({}, None)])
def test_times_in_a_json_beside_audio_are_of_the_file_that_it_names(tmp_path, fields, span):
    """Without a file's name, they are the clip's place in the recording that it was cut from."""
    write(tmp_path / "talk.wav", b"")
    write(tmp_path / "talk.json", json.dumps({"text": "Stars.", "start": 1, "end": 3} | fields))
    (recording,) = utterances(tmp_path)
    assert [cue.span for cue in recording.parts[0].cues] == [span]


@pytest.mark.model_free
@pytest.mark.parametrize(
    "row",
    [{"title": "Stars"}, {"text": "Stars.", "segments": []}, [{"text": "Stars."}]],
    ids=["metadata", "a recogniser's output", "a list"],
)
def test_other_json_beside_audio_is_no_transcript(tmp_path, row):
    write(tmp_path / "talk.wav", b"")
    write(tmp_path / "talk.json", json.dumps(row))
    assert not utterances(tmp_path)


@pytest.mark.model_free
def test_each_side_of_a_call_is_its_own_channel(tmp_path):
    write(tmp_path / "call.sph", b"")
    write(tmp_path / "all.stm", lines(["call A ann 0 1 it 's the(2) end", "call B bob 1 2 yes"]))
    found = [(each.id, each.parts[0].audio.channel, each.parts[0].cues[0].text) for each in utterances(tmp_path)]
    assert found == [("call-A", 0, "it's the end"), ("call-B", 1, "yes")]


@pytest.mark.model_free
def test_a_date_is_no_librispeech_id():
    assert [bool(parent_from_id(name)) for name in ("19-198-0001", "03-14-2021", "12-25-2021")] == [True, False, False]


@pytest.mark.model_free
def test_a_folder_is_listed_once_however_many_of_its_files_are_named(tmp_path, monkeypatch):
    paths, listed, list_folder = [str(write(tmp_path / f"{n}.wav", b"")) for n in range(20)], [], storage.list_folder
    monkeypatch.setattr(storage, "list_folder", lambda folder: listed.append(folder) or list_folder(folder))
    assert len([found for task in listing_tasks(paths[1:]) for found in list_task(task, {})]) == 19
    assert listed.count(str(tmp_path)) == 1


def test_a_folder_that_may_not_be_read_is_named_and_the_build_goes_on(tmp_path, monkeypatch, run):
    distributed.webdataset(tmp_path / "raw")
    (tmp_path / "raw/lost+found").mkdir()
    list_folder = storage.list_folder

    def denying(folder):
        if folder.endswith("lost+found"):
            raise PermissionError(13, "Permission denied", folder)
        return list_folder(folder)

    monkeypatch.setattr(storage, "list_folder", denying)
    code, out, _ = run("build", tmp_path / "raw", "--out", tmp_path / "corpus", "--workers", 1)
    assert not code and "Not read: lost+found/" in out


@pytest.mark.model_free
@pytest.mark.parametrize(
    "table",
    [
        'LJ001-0001|He said, "Go."|x\nLJ001-0002|"Stay|x\n',
        'LJ001-0001|"He said, ""Go."""|x\r\nLJ001-0002|"Stay|x\r\n',
        'LJ001-0001|He said, "Go."|x\rLJ001-0002|"Stay|x\r',
        '\n LJ001-0001 | He said, "Go." | x |\n LJ001-0002 | "Stay | x |\n',
    ],
    ids=["as distributed", "quoted by a spreadsheet", "carriage returns", "spaces and an empty column"],
)
def test_lj_speech_reads_the_same_however_it_was_saved(tmp_path, table):
    write(tmp_path / "metadata.csv", table.encode())
    found = [(each.id, each.parts[0].cues[0].text) for each in utterances(tmp_path)]
    assert found == [("LJ001-0001", 'He said, "Go."'), ("LJ001-0002", '"Stay')]
