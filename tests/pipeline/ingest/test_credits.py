"""Test that an owsmith corpus, as an input, keeps its credits."""

import shutil
from dataclasses import replace

from layouts import write
from provenance import BY, NC_CARD, held_out, listing, outcome
from support import ledger, rows

from owsmith.pipeline.corpus import attribution
from owsmith.schemas.recording import Recording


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
