"""A recording's licence, split and channel, from every place that states them."""

import json
import pickle
import shutil
from collections import Counter
from dataclasses import replace

import apache_beam as beam
import datasets
import layouts
import numpy as np
import pytest
from huggingface_hub import DatasetCardData
from layouts import lines, write
from support import ledger, rows

import owsmith
from owsmith.io import storage
from owsmith.io.text_files import open_text
from owsmith.pipeline.corpus import attribution
from owsmith.pipeline.ingest import manifest_recording, media_recording
from owsmith.pipeline.ingest.discover import find_inputs, listing_tasks, read_utterances
from owsmith.pipeline.ingest.join import join_utterances
from owsmith.pipeline.ingest.manifests import ManifestFile
from owsmith.schemas.errors import StorageError
from owsmith.schemas.licenses import normalise_license
from owsmith.schemas.recording import Recording

WAV = layouts.encoded(0.3 * np.sin(np.arange(1600) * 0.1))
NC, BY = "CC-BY-NC-4.0", "CC-BY-4.0"
NC_CARD = "---\nlicense: cc-by-nc-4.0\n---\n"


def listing(scratch, *inputs, license=None):
    """Runs `ListRecordings`, and returns its recordings by id."""
    path = scratch / "listing.pickle"
    with owsmith.open_pipeline(workers=2) as pipeline:
        found = pipeline | owsmith.ListRecordings(inputs, owsmith.load_recipe(), license) | beam.combiners.ToList()
        _ = found | beam.Map(lambda all_found: path.write_bytes(pickle.dumps(all_found)))
    return {each.id: each for each in pickle.loads(path.read_bytes())}


def captioned(folder, name="v", sidecar=None):
    write(folder / f"{name}.wav", WAV)
    write(folder / f"{name}.txt", "Hello there.")
    if sidecar is not None:
        write(folder / f"{name}.info.json", json.dumps(sidecar))


def manifest(folder, name="m.jsonl", clip="v.wav", **fields):
    write(folder / clip, WAV)
    write(folder / name, lines([{"audio_filepath": clip, "text": "Hello there."} | fields]))


def card(folder, **fields):
    write(folder / "README.md", f"---\n{DatasetCardData(**fields).to_yaml()}\n---\n# Card\n")


def parquet(path, name, **columns):
    table = {"audio": [{"bytes": WAV, "path": f"{name}.wav"}], "text": ["Hello there."]}
    dataset = datasets.Dataset.from_dict(table | {key: [value] for key, value in columns.items()})
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.cast_column("audio", datasets.Audio(decode=False)).to_parquet(path)


def outcome(recording):
    return recording.license, recording.fault and recording.fault.reason


FIELDS = [
    ({"licence": NC}, NC),
    ({"License": NC}, NC),
    ({"LICENSE_NAME": NC}, NC),
    ({"license": BY, "Licence": NC}, NC),
    ({"license": ["cc-by-4.0", "cc-by-nc-4.0"]}, NC),
    ({"licenses": [{"name": "CC BY-NC 4.0"}]}, NC),
    ({"license": "CC0", "license_url": "https://creativecommons.org/licenses/by-nc/4.0/"}, NC),
    ({"license": "CC0", "metadata": {"license": NC}}, NC),
    ({"license": ["cc0-1.0", "cc-by", "cc-by-4.0"]}, BY),
    ({"license": "CC0; CC BY 4.0"}, BY),
    ({"Licence": "cc_by_4.0", "license_url": "https://example.com/terms", "license_checked": "2026"}, BY),
]
CARDS = [
    (NC_CARD, NC),
    ("---\ntags:\n" + "- a-tag-of-some-length\n" * 4000 + "license: cc-by-nc-4.0\n---\n", NC),
    ("\n---\r\npretty_name: a: b: [\r\nLicence:\r\n- cc-by-4.0\r\n- cc-by-nc-4.0\r\n---\r\n", NC),
    ("---\nlicense: cc-by-nc-4.0\nlicense: cc-by-4.0\n---\n".encode("utf-16"), NC),
    ("---\nlicense: [cc-by-nc-4.0\n---\n", NC),
    ("---\ndataset_info:\n- config_name: en\n  license: cc-by-nc-4.0\n---\n", NC),
    ("---\nlicense: other\nlicense_name: cc-by-nc-4.0\nlicense_link: LICENSE\n---\n", NC),
    ("---\nlicense: other\nlicense_name: cc-by-4.0\n---\n", BY),
    ("---\nlicense: [cc0-1.0, cc-by-4.0]\nextra_gated_prompt: |\n  License: be kind\n---\nlicense: none\n", BY),
]
FOLDERS = {
    "test": "test test_other eval1 eval2000 test_eval92 tst-COMMON aishell_test TestSet dev/test".split(),  # noqa: SIM905
    "dev": ["dev", "dev-clean", "dev93", "train_dev", "dev_cmu", "Validation Set", "cv_no_dev", "train/valid"],
    "train": ["train", "tr_no_dev", "train_nodev", "train_nodevtest.de", "train-clean-100", "tr_no_dev_sp"],
    None: ["web-dev-podcast", "web_dev_podcast", "test-kitchen", "Driving Test", "contest", "self-development", "tr"],
}
MANIFESTS = {
    "cuts_dev.jsonl": "dev",
    "covost_v2.en_de.test.jsonl": "test",
    "test-00000-of-00002.jsonl": "test",
    "ami_dev_gss.jsonl": "dev",
    "mls-test-german.jsonl": "test",
    "test copy.jsonl": "test",
    "tr_no_dev.jsonl": "train",
    "validated.jsonl": None,
    "web-dev-podcast.jsonl": None,
}


def write_licenses(raw):
    for number, (fields, _) in enumerate(FIELDS):
        manifest(raw / f"row{number}", **fields)
        manifest(raw / f"both{number}", **fields)
        captioned(raw / f"both{number}")
        captioned(raw / f"sidecar{number}", sidecar=fields)
    for number, (text, _) in enumerate(CARDS):
        write(raw / f"card{number}/README.md", text)
        captioned(raw / f"card{number}/a/b/c/d/e")
        manifest(raw / f"card{number}/listed")
    for name, header in (("table", "Licence,License,text"), ("textless", "Licence,license,notes")):
        write(raw / name / "metadata.csv", f"file_name,{header}\nv.wav,{NC},CC0,Hello there.\n")
        captioned(raw / name)
    for name in ("long", "long-listed", "capitals"):
        (captioned if name == "long" else manifest)(raw / name)
        write(raw / name / ("V.WAV.INFO.JSON" if name == "capitals" else "v.wav.info.json"), f'{{"license": "{NC}"}}')
    captioned(raw / "two", sidecar={"license": BY})
    write(raw / "two/v.wav.info.json", json.dumps({"license": NC}))
    manifest(raw / "overruled", license=NC)
    write(raw / "overruled/v.info.json", json.dumps({"license": BY}))
    card(raw / "nested", license="cc-by-nc-4.0")
    card(raw / "nested/inner", license="cc-by-4.0")
    parquet(raw / "nested/inner/a.parquet", "nested", license=BY)
    card(raw.parent / "elsewhere", license="cc-by-nc-4.0")
    manifest(raw, "outside.jsonl", str(raw.parent / "elsewhere/clips/outside.wav"))
    layouts.librispeech(raw / "chapter")
    write(raw / "chapter/train-clean-100/19/198/19-198-0003.info.json", json.dumps({"license": NC}))
    cut = next(iter(layouts.lhotse.CutSet.from_manifests(*layouts.lhotse_cuts(raw / "lhotse", "cut")))).to_dict()
    supervisions = [each | {"custom": {"license": BY}} for each in cut["supervisions"]]
    write(raw / "lhotse/cuts.jsonl", lines([cut | {"custom": {"license": NC}, "supervisions": supervisions}]))
    card(raw / "broken", license="cc-by-nc-4.0")
    captioned(raw / "broken")
    write(raw / "broken/v.wav", "no audio")
    write(raw / "broken/wav.scp", "piped cat v.wav |\n")
    card(raw / "silent", license="cc-by-4.0")
    captioned(raw / "silent", sidecar={"title": "A download"})


def write_splits(raw):
    for names in FOLDERS.values():
        for name in names:
            captioned(raw / "captioned" / name)
            manifest(raw / "listed" / name)
    for number, name in enumerate(MANIFESTS):
        manifest(raw / f"name{number}", name)
    manifest(raw / "beside", "test.jsonl")
    manifest(raw / "beside", "train.jsonl")
    captioned(raw / "beside")
    manifest(raw / "column", "train.jsonl", split="test")
    manifest(raw / "subset", Subset="{ＤＥＶ}")
    manifest(raw / "partition", partition="train")
    manifest(raw / "audio-folder", clip="test/v.wav")
    captioned(raw / "sidecar", sidecar={"license": BY, "set": "validation"})
    captioned(raw / "title", "test")
    write(raw / "kaldi/wav.scp", f"the-key {write(raw / 'kaldi/v.wav', WAV)}\n")
    write(raw / "kaldi/text", "the-key Hello there.\n")
    write(raw / "kaldi/splits.csv", "file_name,split\nv.wav,test\n")
    captioned(raw / "crawled/UC1/test_8aB-xQ", "test_8aB-xQ", {"id": "test_8aB-xQ", "license": BY})
    files = [{"split": "validation", "path": "a/*.parquet"}, {"split": "test", "path": ["b/**"]}]
    card(raw / "hub", configs=[{"config_name": "default", "data_files": files}])
    parquet(raw / "hub/a/0.parquet", "in-card")
    parquet(raw / "hub/0.parquet", "not-in-card")
    captioned(raw / "hub/b")


def write_channels(raw):
    for number in range(2):
        manifest(raw, f"takes{number}.jsonl", f"alice/listed{number}.wav")
        captioned(raw / "alice", f"own{number}", {"id": f"video{number}", "license": BY})
        captioned(raw / f"alice/take{number}")
    for folder in ("data/en-US/train/bob/wavs", "raw/audio_files", "ben/day1", "speakers/speaker1/day1", ""):
        captioned(raw / folder)
    manifest(raw, "containers.jsonl", "wavs/v.wav")
    manifest(raw / "spoken", speaker="carol", author="Carol")
    manifest(raw / "spoken", "other.jsonl")
    captioned(raw / "spoken")
    manifest(raw / "kept", speaker="dora")
    write(raw / "kept/v.info.json", json.dumps({"license": BY}))
    for name in ("first", "second"):
        captioned(raw / name, sidecar={"id": "twin", "channel_id": "UC2", "license": BY})


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("statements") / "raw"
    write_licenses(folder)
    write_splits(folder)
    write_channels(folder)
    return folder


@pytest.fixture(scope="module")
def found(raw):
    return listing(raw.parent, raw)


def held_out(recording):
    assert not (recording.split and recording.in_source_train)
    return "train" if recording.in_source_train else recording.split


@pytest.mark.parametrize("place", ["row", "both", "sidecar"])
def test_a_licence_is_read_however_its_key_and_value_are_written(found, place):
    for number, (fields, license) in enumerate(FIELDS):
        assert outcome(found[f"{place}{number}/v"]) == (license, "unlicensed" if license == NC else None), fields
    assert found["both0/v"].tracks and not found["both0/v"].parts


@pytest.mark.parametrize("number", range(len(CARDS)))
def test_a_card_applies_to_all_below_it(found, number):
    license = CARDS[number][1]
    for name in ("a/b/c/d/e/v", "listed/v"):
        assert outcome(found[f"card{number}/{name}"]) == (license, "unlicensed" if license == NC else None)


@pytest.mark.parametrize(
    "name",
    "table/v textless/v long/v long-listed/v capitals/v two/v overruled/v nested outside 19-198 cut".split(),  # noqa: SIM905
)
def test_one_place_that_is_not_permitted_is_enough(found, name):
    assert outcome(found[name]) == (NC, "unlicensed")


def test_a_sidecar_named_after_the_whole_file_is_no_recording_of_its_own(found):
    assert [name for name in found if name.startswith(("long/", "two/"))] == ["long/v", "two/v"]


def test_a_card_does_not_license_a_download_that_names_no_licence(found):
    assert outcome(found["silent/v"]) == ("unknown", "unlicensed")


def test_unlicensed_stands_over_a_fault_of_the_media(found):
    assert outcome(found["broken/v"]) == outcome(found["piped"]) == (NC, "unlicensed")


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("CC-BY 3.0 US", "CC-BY-3.0"),
        ("https://creativecommons.org/licenses/by/3.0/us/", "CC-BY-3.0"),
        ("https://creativecommons.org/licenses/by/2.5/br/deed.pt_BR", "CC-BY-2.5"),
        ("https://creativecommons.org/licenses/by/4.0/?ref=chooser-v1", BY),
        ("Creative Commons Attribution 3.0 United States License", "CC-BY-3.0"),
        ("Creative Commons Attribution 4.0 International Public License", BY),
        ("cc_by_4.0", BY),
        ("CC_BY_4_0", BY),
        ("CCBY4", BY),
        ("CC-0", "CC0"),
        ("cc_by_nc_sa_3.0_de", "CC-BY-NC-SA-3.0"),
        ("CC BY 3.0 SA", "CC-BY-SA-3.0"),
        ("CC BY 3.0 no commercial use", "CC BY 3.0 no commercial use"),
    ],
)
def test_a_licence_is_recognised_in_any_spelling(written, name):
    assert normalise_license(written) == name


@pytest.mark.parametrize("kind", ["captioned", "listed"])
@pytest.mark.parametrize("split", FOLDERS)
def test_a_folder_says_its_split(found, kind, split):
    assert {name: held_out(found[f"{kind}/{name}/v"]) for name in FOLDERS[split]} == dict.fromkeys(
        FOLDERS[split], split
    )


def test_a_manifests_name_says_its_split(found):
    assert {name: held_out(found[f"name{number}/v"]) for number, name in enumerate(MANIFESTS)} == MANIFESTS


def test_the_strictest_split_wins_wherever_it_is_stated(found):
    expected = {
        "beside/v": "test",
        "column/v": "test",
        "the-key": "test",
        "subset/v": "dev",
        "partition/v": "train",
        "audio-folder/test/v": "test",
        "sidecar/v": "dev",
        "in-card": "dev",
        "hub/b/v": "test",
        "not-in-card": None,
        "title/test": None,
        "test_8aB-xQ": None,
    }
    assert {name: held_out(found[name]) for name in expected} == expected


def test_a_named_part_is_plain_input_but_its_columns_and_the_cards_above_it_count(tmp_path):
    card(tmp_path / "hub", license="cc-by-nc-4.0")
    captioned(tmp_path / "hub/data/en/test", "above")
    captioned(tmp_path / "own", "own")
    manifest(tmp_path / "parts", "test.jsonl", "test/plain.wav")
    manifest(tmp_path / "parts", "dev.jsonl", "column.wav", split="test", license="CC BY-SA 4.0")
    inputs = ("hub/data/en/test", "own/own.wav", "parts/test.jsonl", "parts/dev.jsonl")
    found = listing(tmp_path, *(tmp_path / name for name in inputs), license="CC BY-SA 4.0")
    assert {name: (x.split, *outcome(x), x.license_is_stated, x.root) for name, x in found.items()} == {
        "above": (None, NC, "unlicensed", True, str(tmp_path / "hub/data/en/test")),
        "own": (None, "CC-BY-SA-4.0", None, False, str(tmp_path / "own")),
        "test/plain": (None, "CC-BY-SA-4.0", None, False, str(tmp_path / "parts")),
        "column": ("test", "CC-BY-SA-4.0", None, True, str(tmp_path / "parts")),
    }


def test_the_files_of_one_folder_are_one_channel(found):
    names = ("alice/listed0", "alice/listed1", "video0", "video1", "alice/take0/v", "alice/take1/v")
    assert {(found[name].channel_id, found[name].channel_is_stated) for name in names} == {("alice", False)}


def test_a_container_is_no_channel(found):
    expected = {
        "data/en-US/train/bob/wavs/v": "data/en-US/train/bob",
        "speakers/speaker1/day1/v": "speakers/speaker1",
        "ben/day1/v": "ben",
        "raw/audio_files/v": "raw/audio_files",
        "wavs/v": "wavs/v",
        "v": "v",
        "in-card": "in-card",
    }
    assert {name: found[name].channel_id for name in expected} == expected


def test_a_manifests_speaker_holds_beside_captions_and_sidecars(found):
    assert [(found[name].channel_id, found[name].channel_is_stated) for name in ("spoken/v", "kept/v")] == [
        ("carol", True), ("dora", True),
    ]  # fmt: skip
    assert found["spoken/v"].author == "Carol"


def test_a_recording_says_what_its_input_stated(found, raw):
    assert {each.root for each in found.values()} == {str(raw)}
    stated = {name: (x.stated_id, x.channel_is_stated, x.license_is_stated) for name, x in found.items()}
    assert stated["twin"] == stated["twin~2"] == ("twin", True, True)
    assert (stated["v"], stated["sidecar0/v"]) == (("", False, False), ("", False, True))


@pytest.mark.parametrize(("license", "reason"), [(BY, "failed"), (NC, "unlicensed")])
def test_a_file_that_kills_its_worker_has_failed_and_keeps_its_identity(tmp_path, license, reason):
    captioned(tmp_path, sidecar={"id": "video", "license": license})
    manifest(tmp_path)
    group, source = find_inputs(str(tmp_path))
    (listed,) = join_utterances(read_utterances(source))
    for unreadable, given in (
        (media_recording.describe_crashed_recording, group),
        (manifest_recording.describe_crashed_manifest_recording, listed),
    ):
        recording = unreadable(given, ("CC-BY",), "unspecified")
        assert (recording.id, *outcome(recording)) == ("video", license, reason)


def test_a_card_is_read_once_however_many_files_and_branches_it_covers(tmp_path, monkeypatch):
    for folder in (tmp_path, tmp_path / "raw", tmp_path / "raw/a"):
        write(folder / "README.md", NC_CARD)
    for number in range(6):
        captioned(tmp_path / "raw" / "abc"[number % 3], f"v{number}")
        manifest(tmp_path / "raw" / "abc"[number % 3], f"{number}.jsonl", f"clips/{number}.wav")
    opened = Counter()
    monkeypatch.setattr(
        "owsmith.pipeline.ingest.dataset_cards.open_text", lambda path: opened.update([path]) or open_text(path)
    )
    for task in listing_tasks([str(tmp_path / "raw")]):
        for each in find_inputs(task.path, task.sub_folder, task.cards):
            if isinstance(each, ManifestFile):
                assert [utterance.recording.license for utterance in read_utterances(each)] == [NC]
    assert [count for path, count in opened.items() if path.endswith("README.md")] == [1, 1, 1]


def test_a_storage_failure_at_a_card_is_no_licence_and_no_bad_recording(tmp_path, monkeypatch):
    write(tmp_path / "audio/README.md", NC_CARD)
    manifest(tmp_path / "lists", clip=str(tmp_path / "audio/v.wav"))
    (source,) = find_inputs(str(tmp_path / "lists"))
    open_to_read = storage.open_to_read

    def failing(path):
        if path.endswith("README.md"):
            raise StorageError("The storage failed")
        return open_to_read(path)

    monkeypatch.setattr(storage, "open_to_read", failing)
    for attempt in (read_utterances(source), find_inputs(str(tmp_path))):
        with pytest.raises(StorageError):
            list(attempt)


def test_credits_are_read_as_they_were_before_a_spreadsheet_was_guarded_against(tmp_path):
    assert list(attribution.read_attribution(str(tmp_path))) == []
    recording = Recording("-a1", "", "", title='=Été, "live"', author="'Tis me", license=BY)
    piece = write(tmp_path / "piece", attribution.attribution_line(recording))
    attribution.merge_attribution([str(piece)], str(tmp_path))
    (row,) = attribution.read_attribution(str(tmp_path))
    assert (row["recording_id"], row["title"], row["author"]) == ("-a1", recording.title, recording.author)


def test_a_corpus_of_ours_keeps_its_credits_licences_and_splits(corpus, tmp_path):
    ours = tmp_path / "ours"
    shutil.copytree(corpus, ours)
    for folder in (tmp_path, ours):
        write(folder / "README.md", NC_CARD)
    before = {row["recording_id"]: row["license"] for row in rows(ours / "data")}
    splits = {name: ledger(ours)[name]["split"] for name in before}
    assert set(splits.values()) > {"train"}
    blank = Recording("", "", "", license_checked="2026-05-01T10:00:00+00:00")
    credits = b"".join(attribution.attribution_line(replace(blank, id=name, title=f"={name}")) for name in before)
    attribution.merge_attribution([str(write(tmp_path / "piece", credits))], str(ours))
    for part in (ours, ours / "shar"):
        found = listing(tmp_path, part)
        for name, license in before.items():
            assert (*outcome(found[name]), held_out(found[name])) == (license, None, splits[name])
            assert (found[name].title, found[name].license_checked) == (f"={name}", blank.license_checked)
