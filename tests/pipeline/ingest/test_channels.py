"""Test a recording's channel, from every place that states it."""

import json

import pytest
from layouts import write
from provenance import BY, captioned, listing, manifest, parquet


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
    captioned(raw / "sidecar0", sidecar={"license": BY})
    parquet(raw / "hub/a/0.parquet", "in-card")
    for name in ("first", "second"):
        captioned(raw / name, sidecar={"id": "twin", "channel_id": "UC2", "license": BY})


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("statements") / "raw"
    write_channels(folder)
    return folder


@pytest.fixture(scope="module")
def found(raw):
    return listing(raw.parent, raw)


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
