"""Test a recording's split, from every place that states it."""

import pytest
from layouts import write
from provenance import BY, NC, WAV, captioned, card, held_out, listing, manifest, outcome, parquet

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


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("statements") / "raw"
    write_splits(folder)
    return folder


@pytest.fixture(scope="module")
def found(raw):
    return listing(raw.parent, raw)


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
