"""Test how test sets are read, and compared by their text."""

import errno
import gzip
import json
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from exclusions import OTHER, SAILED, SENTENCES, excluded
from fsspec.implementations.local import LocalFileOpener
from hypothesis import example, given
from hypothesis import strategies as st
from layouts import lines, write
from support import made_up_text, selected, spoken

import owsmith
from owsmith import Reason, UserError
from owsmith.language.normalise import normalised_words, split_for_normalisation
from owsmith.pipeline.decontaminate.overlap import barred_phrases, merge_barred
from owsmith.pipeline.decontaminate.store import EXCLUSIONS, write_exclusions
from owsmith.pipeline.splits.held_out_text import drop_held_out_text
from owsmith.schemas.errors import StorageError

TEST_SETS = {
    "test.txt": "\n".join(SENTENCES).encode(),
    "notepad.TXT": "\r\n".join(SENTENCES).encode("utf-16"),
    "text": "".join(f"84-121-000{n} {text}\n" for n, text in enumerate(SENTENCES)).encode(),
    "test.jsonl": "".join(json.dumps({"id": 1, "text": text}) + "\r\n" for text in SENTENCES).encode("utf-8-sig"),
    "cuts.json": json.dumps([{"supervisions": [{"text": text}]} for text in SENTENCES]).encode(),
    "test.tsv": ("path\tsentence\n" + "".join(f'a.mp3\t"{text}\n' for text in SENTENCES)).encode(),
    "excel.csv": ("My test set\r\nid;text\r\n" + "".join(f'1;"{text}"\r\n' for text in SENTENCES))
    .lower()
    .encode("cp1252"),
    "test.srt": "".join(
        f"1\n00:00:0{n},000 --> 00:00:09,000\n<i>{t}</i>\n\n" for n, t in enumerate(SENTENCES)
    ).encode(),
    "test.parquet": None,
}


def folder_of(tmp_path, files):
    for name, content in files.items():
        path = write(tmp_path / "held" / name, b"")
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path)
        else:
            write(path, gzip.compress(content.encode()) if name.endswith(".gz") else content)
    return tmp_path / "held"


@pytest.mark.parametrize("name", TEST_SETS)
def test_a_test_sets_text_is_found_however_it_is_written(tmp_path, recipe, name):
    folder = folder_of(tmp_path, {name: TEST_SETS[name] or {"sentence": SENTENCES}})
    texts = [
        "It began well.",
        "Mr. Lee bought 42 apples",
        "at the café near his house.",
        "Yes, it is.",
        "So we sailed before the dawn!",
    ]
    for path in (folder, folder / name):
        exclusion = owsmith.ExcludeTestSets(recipe, [path])
        assert excluded(tmp_path, exclusion, texts) == [1, 2, 4]
        assert [(each.name, each.sentences, each.recordings) for each in exclusion.test_sets] == [(path.name, 3, 0)]


def timed_words(pattern, step):
    return lines(pattern.format(step * n, step * (n + 1), word) for n, word in enumerate(SAILED.split()))


SUPERVISION = {"id": "s", "recording_id": "r", "start": 0, "duration": 2, "channel": 0, "text": SAILED}
FORMS = {
    "stm": {"a.stm": f";; a comment\nt 1 s 0.5 2 <o,f0,male> {SAILED}\nt 1 gap 2 3 <o> ignore_time_segment_in_scoring"},
    "stm without labels": {"stm": f"t A s 0.5 2 {SAILED}"},
    "ctm": {"a.ctm": timed_words("t 1 {0:.2f} 0.3 {2} 0.9", 0.3)},
    "htk lab": {"a.lab": timed_words("{} {} {} -136.6", 3_600_000)},
    "mfa lab": {"a.lab": SAILED},
    "timit wrd": {"SA1.WRD": timed_words("{} {} {}", 3050), "SA1.PHN": "0 3050 h#\n3050 4559 w"},
    "fairseq wrd": {"test.wrd": SAILED, "test.ltr": "w e | s a i l e d |"},
    "timit txt": {"SA1.TXT": f"0 46797 {SAILED}."},
    "trn": {"ref.trn": f"{SAILED} (spk1_001)"},
    "lj speech": {"metadata.csv": f"LJ001-0002|{SAILED}.|{SAILED}."},
    "plain id": {"a.txt": f"sx127 {SAILED}"},
    "mls": {"transcripts.txt": f"10_2_000001\t{SAILED}"},
    "festival": {"txt.done.data": f'( arctic_a0001 "{SAILED}." )'},
    "named like a side file": {"license_plates.pl": SAILED},
    "stray nul": {"a.txt": f"{SAILED}\0 "},
    "flores": {"eng_Latn.devtest": SAILED},
    "fleurs": {"test.tsv": f"1\t17.wav\t{SAILED}.\t{SAILED}\tw e | s a i l e d | a |\t9600\tMALE"},
    "kaldi keys without digits": {"text": f"first {SAILED}"},
    "gzipped table": {"a.tsv.gz": f"id\tsentence\n1\t{SAILED}"},
    "gzipped lines": {"a.txt.gz": SAILED},
    "gzipped captions": {"a.srt.gz": f"1\n00:00:01,000 --> 00:00:03,000\n{SAILED}"},
    "gigaspeech tags": {
        "a.jsonl": lines([{"text": "WE SAILED <COMMA> BEFORE THE DAWN <PERIOD>"}, {"text": "<MUSIC>"}]),
    },
    "gigaspeech json": {"a.json": json.dumps({"audios": [{"segments": [{"text_tn": f"{SAILED} <PERIOD>"}]}]})},
    "ted-lium": {"a.jsonl": lines([{"text": "we sailed(2) <sil> before(3) the {NOISE} dawn (talk-0.5-F0_M)"}])},
    "translation": {"a.jsonl": lines([{"translation": SAILED}])},
    "translation by language": {"a.parquet": {"translation": [{"en": SAILED}]}},
    "capital field": {"a.json": json.dumps([{"Sentence": SAILED}])},
    "audio absent": {"a.jsonl": lines([{"audio_filepath": "gone.wav", "text": SAILED}])},
    "audio on the web": {"a.jsonl": lines([{"audio_filepath": "https://example.invalid/a.wav", "text": SAILED}])},
    "audio not named": {"a.tsv": f"path\tsentence\n\t{SAILED}"},
    "audio corrupt": {"a.wav": "not audio", "a.txt": SAILED},
    "kaldi text without audio": {"wav.scp": "", "text": f"a {SAILED}", "utt2spk": "a s", "feats.ark": b"\0B\0\0"},
    "supervisions alone": {"supervisions.jsonl.gz": lines([SUPERVISION])},
    "side files": {
        "a.txt": SAILED,
        "README.md": OTHER,
        "LICENSE": OTHER,
        "cover.png": b"\0\0",
        "dataset_info.json": json.dumps({"description": OTHER}),
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_read_beside_another_text_file(tmp_path, recipe, form):
    exclusion = owsmith.ExcludeTestSets(recipe, [folder_of(tmp_path, FORMS[form] | {"notes.txt": "Recorded in May"})])
    assert excluded(tmp_path, exclusion, ["Nobody had told the cook.", "We sailed before the dawn!"]) == [1]
    assert exclusion.test_sets[0].sentences == 2


def test_every_text_field_of_a_manifest_counts(tmp_path, recipe):
    row = {"audio_filepath": "a.wav", "text": "ein Satz", "normalized_text": OTHER, "translation": SAILED}
    exclusion = owsmith.ExcludeTestSets(recipe, [write(tmp_path / "test.jsonl", lines([row]))])
    assert excluded(tmp_path, exclusion, [OTHER, SAILED]) == [0, 1]


def test_a_manifests_command_gives_its_text_and_is_never_run(tmp_path, recipe):
    folder = folder_of(tmp_path, {"wav.scp": f"first touch {tmp_path}/ran |", "text": f"first {SAILED}"})
    for path in (folder, folder / "wav.scp"):
        assert excluded(tmp_path, owsmith.ExcludeTestSets(recipe, [path]), [OTHER, SAILED]) == [1]
    assert not (tmp_path / "ran").exists()


SAME_TEXT = {
    "clitic": ("it 's what we 'd hoped for", "eng", "It's what we'd hoped for."),
    "elision": ("il boit de l' eau fraîche", "fra", "Il boit de l'eau fraîche."),
    "contraction": ("we did not see the grey harbour", "eng", "We didn't see the gray harbor."),
    "filler": ("we uh sailed before the um dawn", "eng", "We sailed before the dawn."),
    "other reading of a number": ("it cost one hundred five dollars last year", "eng", "It cost $105 last year."),
    "apostrophe left out": ("its what we hoped for", "eng", "It's what we hoped for."),
    "number for a first word": ("1984 was a cold year", "eng", "1984 was a cold year."),
    "arabic vowels": ("ذَهَبَ الْوَلَدُ إِلَى الْمَدْرَسَةِ صَبَاحًا", "ara", "ذهب الولد الى المدرسة صباحا"),
    "arabic vowels in the corpus": ("ذهب الولد إلى المدرسة صباحا", "ara", "ذَهَبَ الْوَلَدُ إِلَى الْمَدْرَسَةِ صَبَاحًا"),
    "hebrew vowels": ("הַיֶּלֶד הָלַךְ אֶל בֵּית הַסֵּפֶר", "heb", "הילד הלך אל בית הספר"),
    "traditional": ("他們為什麼看著裡面的電視機", "zho", "他们为什么看着里面的电视机"),
    "simplified": ("他们为什么看着里面的电视机", "zho", "他們為什麼看著裡面的電視機"),
    "aishell": ("BAC009S0764W0121 甚至 出现 交易 几乎 停滞 的 情况", "zho", "甚至出现交易几乎停滞的情况"),
    "turkish capitals": ("ALI KIRMIZI BALIK ALDI MI", "tur", "Alı kırmızı balık aldı mı?"),
    "german that reads as english": ("The Best of the Year 42", "deu", "The Best of the Year zweiundvierzig"),
    "english that reads as french": ("Mr. Dupont's café de la gare", "eng", "Mister Dupont's cafe de la gare"),
}


@pytest.mark.parametrize("case", SAME_TEXT)
def test_spelling_and_a_wrong_guess_of_the_language_do_not_hide_a_sentence(tmp_path, recipe, case):
    reference, language, line = SAME_TEXT[case]
    exclusion = owsmith.ExcludeTestSets(recipe, [write(tmp_path / "test.txt", reference)])
    assert excluded(tmp_path, exclusion, [*made_up_text(1, 1), line], language) == [1]


def test_held_out_text_is_compared_in_the_same_way(tmp_path):
    test = replace(selected(tmp_path, "test", spoken(["we did not see the grey harbour"])), split="test")
    train = selected(tmp_path, "train", spoken([OTHER, "We didn't see the gray harbor."]))
    barred = merge_barred([barred_phrases(test, 8)])
    assert drop_held_out_text(train, barred, 8).reasons == (None, Reason.HELD_OUT_TEXT)


TOKENS = "it it's 's he’d been got the Mr. grey twenty one, hundred and a half um point 5 $3 per cent (so far) dollars"


@given(st.lists(st.sampled_from(TOKENS.split()), max_size=12).map(" ".join))
@example("it um 's")
def test_a_text_is_normalised_in_pieces_as_it_is_whole(text):
    in_pieces = chain.from_iterable(normalised_words(piece, "eng") for piece in split_for_normalisation(text, "eng"))
    assert list(in_pieces) == normalised_words(text, "eng")


ENTRY = json.dumps({"audio_filepath": "a.wav", "text": SAILED})
UNREADABLE = {
    "broken.jsonl": "{oops",
    "field.jsonl": lines([{"text": OTHER}, {"words": SAILED}]),
    "field.parquet": {"words": [SAILED]},
    "cut.parquet": "PAR1",
    "entry.jsonl": f"{ENTRY}\n{ENTRY[:-9]}\n{ENTRY}",
    "offset.jsonl": lines([{"audio_filepath": "a.wav", "text": SAILED, "offset": "soon", "duration": 1}]),
    "a.stm": SAILED,
    "a.ctm": SAILED,
    "a.srt": SAILED,
    "a.TextGrid": 'File type = "ooTextFile"',
    "a.xlsx": b"PK\3\4\x14\0\0\0\x08\0\0\0!\0\xb5U0#\xf4\0\0\0",
    "binary.txt": bytes(range(256)) + bytes(40) + b"\1",
    "cut.txt.bz2": b"BZh91AY",
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_file_that_may_hold_test_text_and_cannot_be_read_is_refused(tmp_path, recipe, name):
    folder = folder_of(tmp_path, {name: UNREADABLE[name], "good.txt": OTHER})
    with pytest.raises(UserError, match=f"^The test set's file {folder / name} cannot be read [^\n]*\\.$"):
        owsmith.ExcludeTestSets(recipe, [folder])


@pytest.mark.parametrize(("name", "content"), [("absent.txt", None), ("a.jsonl", '{"words": "x"}')])
def test_a_test_set_that_is_absent_or_empty_stops_the_job(tmp_path, recipe, name, content):
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=name):
        owsmith.ExcludeTestSets(recipe, [tmp_path / name])


@pytest.mark.parametrize("failing", ["a.txt", "b.parquet", "c.wav", "d.srt", EXCLUSIONS])
def test_a_storage_failure_is_not_taken_for_a_bad_file(tmp_path, recipe, monkeypatch, failing):
    files = {"a.txt": SAILED, "b.parquet": {"text": [OTHER]}, "c.wav": np.zeros(1600), "d.srt": TEST_SETS["test.srt"]}
    folder = folder_of(tmp_path, files)
    write_exclusions([], str(tmp_path))

    def read(file, *size):
        if file.path.endswith(failing):
            raise OSError(errno.EIO, "Input/output error")
        return file.f.read(*size)

    monkeypatch.setattr(LocalFileOpener, "read", read)
    with pytest.raises(StorageError):
        owsmith.ExcludeTestSets(recipe, [] if failing == EXCLUSIONS else [folder], earlier=tmp_path)
