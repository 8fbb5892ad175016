"""Test a recording's licence, from every place that states it."""

import json
from collections import Counter

import layouts
import pytest
from layouts import lines, write
from provenance import BY, NC, NC_CARD, captioned, card, listing, manifest, outcome, parquet

from owsmith.io import storage
from owsmith.io.text_files import open_text
from owsmith.pipeline.ingest import manifest_recording, media_recording
from owsmith.pipeline.ingest.detect import read_utterances
from owsmith.pipeline.ingest.discover import find_inputs, list_task, listing_tasks
from owsmith.pipeline.ingest.join import join_utterances
from owsmith.pipeline.ingest.manifests import ManifestFile
from owsmith.schemas.errors import StorageError
from owsmith.schemas.licenses import normalise_license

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


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("statements") / "raw"
    write_licenses(folder)
    return folder


@pytest.fixture(scope="module")
def found(raw):
    return listing(raw.parent, raw)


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
        for each in list_task(task, {}):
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
