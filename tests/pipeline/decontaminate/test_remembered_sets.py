"""Test that a corpus remembers its test sets."""

import logging

import pyarrow.parquet as pq
import pytest
from exclusions import OTHER, SAILED, SENTENCES, excluded
from layouts import write

import owsmith
from owsmith import UserError
from owsmith.io.progress import Progress
from owsmith.pipeline.decontaminate import store
from owsmith.pipeline.decontaminate.store import EXCLUSIONS, read_exclusions, write_exclusions


@pytest.fixture
def remembered(tmp_path, recipe):
    """A corpus folder that remembers two sets of one name, and their paths."""
    paths = [write(tmp_path / "a/test.txt", SAILED), write(tmp_path / "b/test.txt", SENTENCES[0])]
    write_exclusions(owsmith.ExcludeTestSets(recipe, paths).test_sets, str(tmp_path / "corpus"))
    return tmp_path / "corpus", paths


def test_remembered_sets_serve_when_their_files_are_gone(tmp_path, recipe, remembered, caplog):
    corpus, paths = remembered
    first = owsmith.ExcludeTestSets(recipe, paths).test_sets
    for path in paths:
        path.unlink()
        assert owsmith.ExcludeTestSets(recipe, paths[::-1], corpus).test_sets == first
    with caplog.at_level(logging.INFO, "owsmith"):
        exclusion = owsmith.ExcludeTestSets(recipe.changed(dedup={"overlap_words": 20}), [], corpus)
        exclusion.announce(Progress(shown=False))
    assert exclusion.test_sets == first
    assert caplog.messages[-2:] == ["Excluding test.txt: 1 sentences, 0 recordings"] * 2
    assert excluded(tmp_path, exclusion, [SAILED, OTHER, "bought 42 apples at the café near"]) == [0, 2]
    with pytest.raises(UserError, match=r"other\.txt does not exist"):
        owsmith.ExcludeTestSets(recipe, [tmp_path / "other.txt"], corpus)


def test_named_sets_replace_remembered_ones_and_none_clears_them(tmp_path, recipe, remembered, monkeypatch):
    corpus, paths = remembered
    monkeypatch.chdir(tmp_path)
    exclusion = owsmith.ExcludeTestSets(recipe, [write(paths[0], OTHER)], corpus)
    assert excluded(tmp_path, exclusion, [SAILED, OTHER, SENTENCES[0]]) == [1]
    for name in ("none", tmp_path / "none"):
        assert owsmith.ExcludeTestSets(recipe, [name], corpus).test_sets == []
    write(tmp_path / "none", OTHER)
    assert [each.name for each in owsmith.ExcludeTestSets(recipe, ["none"], corpus).test_sets] == ["none"]


def test_the_stored_file_has_fixed_bytes_and_no_text_or_path(tmp_path, remembered):
    corpus, _ = remembered
    assert read_exclusions(tmp_path) == []
    file = write_exclusions(read_exclusions(corpus)[::-1], str(tmp_path))
    assert (file.path, file.kind, file.rows) == (EXCLUSIONS, "exclusions", 2)
    assert (tmp_path / EXCLUSIONS).read_bytes() == (corpus / EXCLUSIONS).read_bytes()
    content = str(pq.read_table(tmp_path / EXCLUSIONS).to_pylist())
    assert "sailed" not in content and tmp_path.name not in content


def test_a_damaged_or_later_stored_file_is_refused(remembered):
    corpus, _ = remembered
    path, sets = corpus / EXCLUSIONS, read_exclusions(corpus)
    content, table = path.read_bytes(), pq.read_table(path)
    assert sets[0].phrases[:8] in content
    for damaged in (content[:-20], b"", content.replace(sets[0].phrases[:8], bytes(8))):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match="is damaged"):
            read_exclusions(corpus)
    pq.write_table(table.replace_schema_metadata({"version": str(store.EXCLUSIONS_VERSION + 1)}), path)
    with pytest.raises(UserError, match="later owsmith"):
        read_exclusions(corpus)
