"""A corpus that grows, that two jobs want at once, or that was damaged."""

import shutil
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ledger, only_file, rows

import owsmith
from owsmith import UserError
from owsmith.pipeline.corpus.folder import CorpusFolder, lock_corpus
from owsmith.pipeline.splits import assign


def test_a_grown_corpus_keeps_its_copy_and_its_splits(sample, corpus, tmp_path):
    raw = shutil.copytree(sample, tmp_path / "raw", ignore=shutil.ignore_patterns("Bread [[]*", "Tides*"))
    evidence = corpus / "evidence"
    owsmith.build(raw, out := tmp_path / "corpus", evidence=evidence, workers=2)
    before, old_rows = ledger(out), rows(out / "data")
    owsmith.build(sample, out, evidence=evidence, workers=2)
    kept = [name for name, row in before.items() if row["split"]]
    assert [ledger(out)[name]["split"] for name in kept] == [before[name]["split"] for name in kept]
    calibrated = dict.fromkeys(("score", "label_error"))  # on all the recordings of a language
    new_rows = [row | calibrated for row in rows(out / "data")]
    assert all(row | calibrated in new_rows for row in old_rows)
    # Built at once, the longer copy would have stayed, and the splits would be others.
    assert ledger(corpus)["bread-again"]["reason"] == "duplicate" and ledger(out)["bread-again"]["kept_seconds"]
    assert {line["duplicate_of"] for line in rows(out / "ledger/lines") if line["recording_id"] == "bread"} == {
        "bread-again",
        None,
    }
    assert any(ledger(corpus)[name]["split"] not in (None, before[name]["split"]) for name in kept)


@given(st.lists(st.integers(1, 20_000), min_size=2, max_size=60), st.data())
def test_no_growth_moves_a_channel(recipe, sizes, data):
    def assigned(count, earlier):
        surveys = (
            assign.channel_candidates(str(at), {"eng": size}, [earlier[str(at)]] if str(at) in earlier else [])[1]
            for at, size in enumerate(sizes[:count])
        )
        return dict.fromkeys(map(str, range(count)), "train") | assign.choose_held_out_channels(
            assign.merge_candidates(surveys), recipe.splits
        )

    before = assigned(data.draw(st.integers(1, len(sizes))), {})
    assert before.items() <= assigned(len(sizes), before).items()


@pytest.fixture
def copy(corpus, tmp_path):
    return shutil.copytree(corpus, tmp_path / "copy")


def test_a_second_job_in_a_folder_is_refused(sample, copy):
    with lock_corpus(str(copy)):
        for job in (lambda: owsmith.build(sample, copy), lambda: owsmith.takedown(copy, videos="bread")):
            with pytest.raises(UserError, match="Another job is writing"):
                job()
    assert owsmith.verify(copy) == {}


def test_without_a_lock_the_later_job_wins_and_the_earlier_changes_nothing(copy, recipe):
    first, second, manifest = CorpusFolder(str(copy)), CorpusFolder(str(copy)), owsmith.read_manifest(copy)
    first.claim()
    second.claim()
    with pytest.raises(UserError, match="taken over"):
        first.publish(manifest, recipe)
    lost = replace(owsmith.read_manifest(copy).files[0], bytes=1)
    with pytest.raises(UserError, match="was lost"):
        second.publish(replace(manifest, files=[lost]), recipe)
    assert owsmith.verify(copy) == {} and owsmith.read_manifest(copy).windows


def test_verify_names_each_file_that_is_not_as_it_was_built(copy, run):
    assert run("verify", copy)[0] == 0
    train, dev, test = (
        str(only_file(copy / f"data/{split}/eng").relative_to(copy)) for split in ("train", "dev", "test")
    )
    (copy / train).write_bytes((copy / train).read_bytes()[::-1])
    (copy / dev).write_bytes(b"cut")
    (copy / test).rename(copy / "data/test/eng/mine.parquet")
    code, output, _ = run("verify", copy)
    assert "is not as it was built" in code
    assert [line.partition(",")[0] for line in output.splitlines()] == [
        f"{dev} has 3 bytes", "data/test/eng/mine.parquet is not in the manifest",
        f"{test} is missing", f"{train} has been changed",
    ]  # fmt: skip
