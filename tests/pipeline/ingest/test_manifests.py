"""Reading manifests, as far as needs no model."""

import contextlib
import csv
import gzip
import io
import itertools
import json
import pickle
import random
from collections import defaultdict

import apache_beam as beam
import layouts
import lhotse
import numpy as np
import pytest
from apache_beam.testing.util import assert_that, equal_to
from hypothesis import example, given
from hypothesis import strategies as st
from layouts import lines, write

import owsmith
from owsmith import BadRecording, UserError
from owsmith.pipeline.corpus.espnet_nemo import _owsm_entry
from owsmith.pipeline.ingest.archives import unpack_audio
from owsmith.pipeline.ingest.concatenated_audio import decode_recording
from owsmith.pipeline.ingest.detect import read_utterances
from owsmith.pipeline.ingest.discover import find_inputs
from owsmith.pipeline.ingest.join import join_key, join_utterances
from owsmith.pipeline.ingest.manifest_recording import describe_manifest_recording
from owsmith.pipeline.ingest.manifests import ManifestFile
from owsmith.pipeline.measure.translations import match_translations
from owsmith.pipeline.text.split_lines import cues_to_lines
from owsmith.schemas.recording import AudioLocation, AudioPart, Cue, Recording, Span, Translation

TONE = 0.3 * np.sin(np.arange(16_000) * 0.1)
TEXTS = {
    "a.wav": "Ça, c’est l’été; voilà pourquoi nous sommes déjà arrivés à la fenêtre.",
    "b.wav": '"Bonjour," dit-elle à côté de la rivière.',
    "c.wav": '"Une citation qui ne se ferme pas, même après le dîner.',
}


def listed(path, license="unspecified"):
    groups = defaultdict(list)
    for source in (found for found in find_inputs(str(path)) if isinstance(found, ManifestFile)):
        for utterance in read_utterances(source):
            groups[join_key(utterance)].append(utterance)
    joined = (recording for group in groups.values() for recording in join_utterances(group))
    return {each.id: describe_manifest_recording(each, ("CC-BY", "CC0"), license) for each in joined}


def texts(path):
    return {
        name: each.fault or [cue.text for part in each.parts for cue in part.cues]
        for name, each in listed(path).items()
    }


def faults(path):
    return {name: each.fault and each.fault.reason for name, each in listed(path).items()}


@pytest.fixture
def clips(tmp_path):
    for name in TEXTS:
        write(tmp_path / "clips" / name, TONE)
    return tmp_path


def as_a_spreadsheet_saves(table, separator):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(table)
    return text.getvalue()


TABLE = [["client_id", "path", "sentence", "locale"], *(["x", name, text, "fr"] for name, text in TEXTS.items())]
PLAIN = lines("\t".join(row) for row in TABLE)
PADDED = [["Clips of May", "", "", "", ""], [""] * 5, [" Client ID", "Path ", "SENTENCE", "Locale", ""]]
PADDED += [*([*row, ""] for row in TABLE[1:]), [""] * 5]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.tsv", PLAIN),
        ("t.tsv", PLAIN.replace("\n", "\r\n").rstrip()),
        ("t.tsv", PLAIN.replace("\n", "\r")),
        ("t.tsv", as_a_spreadsheet_saves(TABLE, "\t")),
        ("t.TSV", as_a_spreadsheet_saves(PADDED, "\t")),
        ("t.txt", as_a_spreadsheet_saves(TABLE, "\t")),
        ("t.csv", as_a_spreadsheet_saves(PADDED, ",")),
        ("t.csv", "sep=;\r\n" + as_a_spreadsheet_saves(TABLE, ";")),
    ],
    ids=range(8),
)
def test_a_table_reads_the_same_however_it_was_saved(clips, name, content, encoding):
    write(clips / name, content.encode(encoding))
    assert texts(clips / name) == {name[0]: [text] for name, text in TEXTS.items()}


ENTRIES = [{"audio_filepath": f"clips/{name}", "duration": 1.0, "text": text} for name, text in TEXTS.items()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "content",
    [
        lines(ENTRIES),
        "\r\n" + lines(ENTRIES).replace("\n", " \r\n\r\n"),
        lines(ENTRIES).replace("clips/", "C:\\\\Users\\\\me\\\\corpus\\\\clips\\\\").rstrip(),
        lines(ENTRIES).replace("clips/", "/content/drive/corpus/clips/"),
        json.dumps(ENTRIES, indent=2, ensure_ascii=False),
    ],
    ids=range(5),
)
def test_jsonl_reads_the_same_however_it_was_saved_and_wherever_it_has_moved(clips, content, encoding):
    write(clips / "m.jsonl", content.encode(encoding))
    assert texts(clips) == {f"clips/{name[0]}": [text] for name, text in TEXTS.items()}


def test_an_accent_far_down_a_manifest_is_read(clips):
    filler = [{"audio_filepath": "clips/b.wav", "text": "plain " * 50}] * 5000
    write(clips / "m.jsonl.gz", gzip.compress(lines([*filler, ENTRIES[0]]).encode("cp1252")))
    assert texts(clips)["clips/a"] == [TEXTS["a.wav"]]


def test_a_bad_entry_costs_only_itself(clips):
    bad = ['{"audio_filepath": ', "[1]", {"text": "x"}, ENTRIES[1] | {"offset": "NaN"}]
    bad += [{"audio_filepath": "http://127.0.0.1:9/a.wav", "text": "x"}, ENTRIES[2] | {"text": ""}]
    write(clips / "m.jsonl", lines([ENTRIES[0], *bad]))
    write(clips / "t.tsv", "path\tsentence\nb.wav\tone\ttoo many\n")
    write(clips / "cut.jsonl.gz", gzip.compress(lines(ENTRIES[:1] * 9).encode())[:-20])
    write(clips / "p.parquet", "PAR1 and no more")
    assert faults(clips) == {"clips/a": None, "m.jsonl:6": "no_audio", "clips/c": "no_captions"} | dict.fromkeys(
        ("m.jsonl:2", "m.jsonl:3", "m.jsonl:4", "m.jsonl:5", "t.tsv:2", "cut.jsonl.gz", "p.parquet"), "bad_metadata"
    )
    assert "t.tsv, line 2" in listed(clips)["t.tsv:2"].fault.detail


def test_other_files_are_not_taken_for_manifests(clips):
    for name, content in {
        "a.json": '{"title": "x"}',
        "a.csv": "name,age\nx,1",
        "b.jsonl": "",
        "c.tsv": "\0\1\2",
    }.items():
        write(clips / name, content)
    assert listed(clips) == {}


def test_a_manifest_does_not_lift_a_licence(clips):
    write(clips / "m.jsonl", lines([*ENTRIES[:2], ENTRIES[2] | {"license": "CC BY-NC 4.0"}]))
    write(clips / "clips/a.info.json", json.dumps({"license": "All rights reserved"}))
    layouts.hugging_face(clips / "hub")
    write(clips / "hub/README.md", "---\r\nlicense: cc-by-nc-4.0\r\n---\r\n")
    assert faults(clips) == dict.fromkeys(("clips/a", "clips/c", "21-300"), "unlicensed") | {"clips/b": None}
    assert listed(clips, "CC-BY-NC-4.0")["21-300"].fault is None


def test_a_borrowed_layout_gets_no_licence_and_unrelated_clips_are_not_joined(tmp_path):
    write(tmp_path / "mine/1-2.trans.txt", "1-2-0000 ONE\n")
    write(tmp_path / "m.jsonl", lines({"audio_filepath": f"p225_00{n}.wav", "text": "x"} for n in (1, 2)))
    assert {name: each.license for name, each in listed(tmp_path).items()} == dict.fromkeys(
        ("1-2", "p225_001", "p225_002"), "unspecified"
    )


def test_a_held_out_part_is_plain_input_only_when_it_is_named(clips):
    write(clips / "test-other.jsonl", lines(ENTRIES[:1]))
    write(clips / "contest.jsonl", lines(ENTRIES[1:2]))
    assert {name: each.split for name, each in listed(clips).items()} == {"clips/a": "test", "clips/b": None}
    assert listed(clips / "test-other.jsonl")["clips/a"].split is None


def test_a_corpus_in_the_input_is_passed_over_and_never_built_over_itself(corpus):
    assert listed(corpus.parent) == {}
    assert set(listed(corpus)) == {"bread", "tides", "stars", "bicycle"}
    with pytest.raises(UserError, match="its own build"):
        owsmith.build(corpus, corpus)


def test_an_archive_of_pickles_or_a_device_is_not_opened_as_audio(tmp_path):
    write(tmp_path / "a.ark", b"key PKL" + pickle.dumps(print))
    write(tmp_path / "wav.scp", "pickle a.ark:4\ndevice /dev/zero\n")
    for recording in listed(tmp_path).values():
        with pytest.raises(BadRecording) as caught, decode_recording(recording, {}):
            pass
        assert caught.value.reason == "no_audio"


def test_a_chapter_strewn_over_shuffled_shards_is_left_in_pieces(tmp_path):
    entries = [{"audio_filepath": f"1-2-{n:04}.wav", "text": "x", "shard_id": n % 7} for n in range(14)]
    write(tmp_path / "a.json", lines(entries))
    assert len(listed(tmp_path)) == 14
    write(tmp_path / "a.json", lines(entry | {"shard_id": n // 7} for n, entry in enumerate(entries)))
    assert len(listed(tmp_path)["1-2"].parts) == 14


def test_a_part_that_cannot_be_decoded_costs_only_itself(clips):
    parts = [
        AudioPart(AudioLocation(str(clips / "clips" / name)), (Cue(name),)) for name in ("a.wav", "gone.wav", "c.wav")
    ]
    with decode_recording(Recording("r", "", "", parts=tuple(parts)), {}) as timeline:
        assert timeline.audio.damaged == [Span(1.0, 2.0)]
        assert [cue.span for cue in timeline.cues()] == [(0, 1), (1, 2), (2, 3)]
        assert np.abs(timeline.audio.clip(Span(2, 3)) - TONE).max() < 1e-4


@given(st.integers(0, 2**32))
def test_a_rendering_holds_the_translation_of_just_its_lines(seed):
    """Each side cuts one stream of words in its own places, and leaves pieces out."""
    rng = random.Random(seed)

    def pieces(mark):
        edges = sorted({0, 40, *rng.sample(range(0, 40, 2), 12)})
        cues = [Cue(" ".join(f"{mark}{n}" for n in range(a, b)), Span(a, b)) for a, b in itertools.pairwise(edges)]
        return [cue for cue in cues if rng.random() > 0.15]

    cues = pieces("")
    spoken = cues_to_lines(cues)
    for each in match_translations(cues, spoken, [Translation("deu", tuple(pieces("9")))], "eng"):
        said = " ".join(line.text for line in spoken[each.first : each.end]).split()
        assert each.text.split() == [f"9{word}" for word in said]


def test_a_line_left_untranslated_or_in_another_language_is_no_translation():
    cues = [Cue(text, Span(n, n + 1)) for n, text in enumerate(["Good morning to you all."] * 3)]
    given = [
        "Guten Morgen euch allen, liebe Leute.",
        "Good morning, to you all!",
        "Bonjour à vous tous, mes chers amis.",
    ]
    translation = Translation("deu", tuple(Cue(text, cue.span) for text, cue in zip(given, cues, strict=True)))
    assert [each.text for each in match_translations(cues, cues_to_lines(cues), [translation], "eng")] == given[:1]


def test_a_label_never_becomes_an_owsm_token_or_a_second_line():
    text = "a <na> <0.00>\nb\u2028<s> #0 ＜eng＞"
    row = {
        "id": "x",
        "task": "asr",
        "source_lang": "en",
        "audio_filepath": "x.flac",
        "prev_text": text,
        "transcript": text,
    }
    _, entry = _owsm_entry(row | {"segments": [{"start": 0.011, "end": 29.999, "text": text}]}, "/corpus")
    assert entry["text"] == "<eng><asr><0.02> a ‹na› ‹0.00› b ‹s› # 0 ‹eng›<30.00>"
    assert entry["text.prev"] == entry["text.ctc"] == "a ‹na› ‹0.00› b ‹s› # 0 ‹eng›"


def test_a_cell_may_hold_a_line_break_or_a_tab_and_a_time_may_be_grouped(clips):
    table = [
        ["path", "text", "offset", "duration"],
        ["a.wav", "one\ntwo", "1.200,5", "1,5"],
        ["b.wav", "x\ty", "1,200.5", 1.5],
    ]
    write(clips / "clips/t.tsv", as_a_spreadsheet_saves(table, "\t"))
    assert [each.parts[0].cues for each in listed(clips).values()] == [
        (Cue(text, Span(1200.5, 1202.0)),) for text in ("one two", "x\ty")
    ]


def test_two_copies_of_a_chapter_are_both_accounted_for(tmp_path):
    for name in ("clean", "noisy"):
        layouts.librispeech(tmp_path / name)
    (source, other) = (found for found in find_inputs(str(tmp_path)) if isinstance(found, ManifestFile))
    copies = join_utterances([*read_utterances(source), *read_utterances(other), *read_utterances(source)])
    assert [
        [name in part.audio.path for part in each.parts]
        for name, each in zip(("/clean/", "/noisy/"), copies, strict=True)
    ] == [[True] * 5] * 2


def test_what_one_manifest_says_of_a_file_holds_in_another(tmp_path, recipe):
    layouts.librispeech(tmp_path / "test")
    write(
        tmp_path / "all.jsonl", lines({"audio_filepath": str(path), "text": "x"} for path in tmp_path.rglob("*.flac"))
    )
    with owsmith.open_pipeline() as pipeline:
        found = (
            pipeline
            | owsmith.ListRecordings([tmp_path], recipe)
            | beam.Map(lambda x: (x.id, x.split, x.license, x.author))
        )
        assert_that(found, equal_to([("19-198", "test", "CC-BY-4.0", "LibriSpeech")]))


ODD = st.sampled_from(
    [
        None,
        True,
        -1,
        0.5,
        1e300,
        "",
        "en",
        "\ud800",
        "a\0/b",
        "x" * 5000,
        [],
        [1],
        {},
        {"de": 3},
        [{"text": 1, "start": 0, "end": 1}],
    ]
)
FIELDS = "audio_filepath text offset duration lang target_lang translation transcript shard_id license speaker segments"


@given(
    st.dictionaries(st.sampled_from([*FIELDS.split(), "source_start", "source_recording_id"]), ODD, max_size=3),
    st.booleans(),
)
@example(odd={"audio_filepath": True, "shard_id": 1e300}, is_window=False)  # a tar whose name is too long
def test_no_value_in_an_entry_stops_a_build(tmp_path_factory, odd, is_window):
    folder = write(tmp_path_factory.mktemp("odd") / "clips/a.wav", TONE).parents[1]
    window = {"source_start": 1, "source_recording_id": "r", "segments": [{"text": "x", "start": 0, "end": 1}]}
    write(folder / "m.jsonl", json.dumps(ENTRIES[0] | (window if is_window else {}) | odd))
    (recording,) = listed(folder).values()
    assert recording.duration >= 0 and (recording.id + recording.name + recording.channel_id).encode()
    if not recording.fault:
        with contextlib.suppress(BadRecording), decode_recording(recording, {}) as timeline:
            assert all(cue.text.encode() for cue in timeline.cues())


@given(ODD)
def test_no_id_in_a_lhotse_manifest_stops_a_build(tmp_path_factory, odd):
    folder = write(tmp_path_factory.mktemp("odd") / "a.wav", TONE).parent
    recording = {"id": "a", "sources": [{"type": "file", "channels": [0], "source": "a.wav"}], "duration": 1}
    supervision = {"id": "s", "recording_id": "a", "start": 0, "duration": 0.5, "channel": 0, "text": "Hi"}
    write(folder / "recordings.jsonl", f"{json.dumps(recording)}\n{json.dumps({'id': odd})}")
    write(
        folder / "supervisions.jsonl", f"{json.dumps(supervision)}\n{json.dumps(supervision | {'recording_id': odd})}"
    )
    assert sorted(bool(each.fault) for each in listed(folder).values()) == [False, True]


def test_shar_cuts_of_one_recording_keep_their_own_ids_and_audio(tmp_path):
    cuts = lhotse.CutSet.from_manifests(*layouts.lhotse_cuts(tmp_path, "talk")).trim_to_supervisions().to_eager()
    (tmp_path / "shar").mkdir()
    cuts.to_shar(tmp_path / "shar", {"recording": "flac"})
    found = listed(tmp_path / "shar")
    assert texts(tmp_path / "shar") == {cut.id: [cut.supervisions[0].text] for cut in cuts}
    for recording, files in unpack_audio(list(found.values()), str(tmp_path), lambda each: each):
        with decode_recording(recording, files) as timeline:
            assert timeline.audio.duration == pytest.approx(cuts[recording.id].duration)
