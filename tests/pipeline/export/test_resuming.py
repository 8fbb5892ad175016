"""The write stage: what it does again after a failure or an addition, and what a reader sees meanwhile."""

import os
import shutil
from functools import partial, wraps
from pathlib import Path

import pytest
from stand_ins import Talk, windows
from support import ledger

import owsmith
from owsmith import UserError
from owsmith.io import storage
from owsmith.pipeline.corpus import staging
from owsmith.pipeline.export import cut, transforms

pytestmark = pytest.mark.usefixtures("measured")


@pytest.fixture
def small_shards(recipe):
    """A recipe whose shards hold about two windows."""
    return recipe.changed(output={"shard_megabytes": 0.35}, splits={"dev": 0, "test": 0})


def save_talks(raw, seeds):
    for seed in seeds:
        Talk(seed, lines=4).save(raw / f"talk{seed}.wav", channel_id=f"channel{seed}")
    return raw


def calls_of(monkeypatch, module, name, fail_at=None):
    calls, function = [], getattr(module, name)

    def counted(*arguments, **options):
        calls.append(arguments[0])
        if len(calls) == fail_at:
            raise OSError("the disk is gone")
        return function(*arguments, **options)

    monkeypatch.setattr(module, name, counted)
    return calls


def shard_inodes(corpus):
    return {file.name: file.stat().st_ino for file in corpus.glob("data/*/*/*")}


@pytest.mark.parametrize(("module", "name"), [(cut, "decode_recording"), (staging, "write_windows")])
def test_a_build_that_failed_while_writing_does_only_the_rest(module, name, tmp_path, small_shards, monkeypatch):
    raw, options = save_talks(tmp_path / "raw", range(8)), {"recipe": small_shards, "formats": ["parquet", "nemo"]}
    calls = calls_of(monkeypatch, module, name)
    expected = owsmith.build(raw, tmp_path / "unbroken", **options)
    needed = len(calls)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk is gone"):
        calls_of(patch, module, name, fail_at=needed)
        owsmith.build(raw, tmp_path / "corpus", **options)
    assert not list(tmp_path.glob("corpus/data"))
    calls.clear()
    assert owsmith.build(raw, tmp_path / "corpus", **options) == expected
    assert needed > 3 and len(calls) == 1 and not (tmp_path / "corpus/.owsmith/staged").exists()


def test_staged_files_that_were_cut_short_are_written_again(tmp_path, small_shards, monkeypatch):
    raw, corpus = save_talks(tmp_path / "raw", range(4)), tmp_path / "corpus"
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk is gone"):
        calls_of(patch, transforms, "make_manifest", fail_at=1)
        owsmith.build(raw, corpus, recipe=small_shards)
    for pattern in ("clips/*/*[!n]", "data/*/*/*"):
        os.truncate(next(corpus.glob(f".owsmith/staged/{pattern}")), 1000)
    assert owsmith.build(raw, corpus, recipe=small_shards) == owsmith.build(
        raw, tmp_path / "other", recipe=small_shards
    )
    assert owsmith.verify(corpus) == {}


@pytest.mark.parametrize("formats", [["parquet"], ["shar", "parquet"], ["espnet"]])
@pytest.mark.parametrize("is_input_kept", [True, False])
def test_an_addition_leaves_the_full_shards_as_they_are(formats, is_input_kept, tmp_path, small_shards):
    raw, corpus = save_talks(tmp_path / "raw", range(12)), tmp_path / "corpus"
    before = owsmith.build(raw, corpus, recipe=small_shards, formats=formats)
    inodes = {file.path: (corpus / file.path).stat().st_ino for file in before.files if file.language}
    if not is_input_kept:
        shutil.rmtree(raw)
    after = owsmith.build(save_talks(raw, [12]), corpus)
    assert len(inodes) > 4 and inodes == {path: (corpus / path).stat().st_ino for path in inodes}
    assert sum(file.rows for file in after.files if file.language and file.path not in inodes) in (2, 6)
    assert after.windows == before.windows + 2 and owsmith.verify(corpus) == {}


def test_only_the_shards_of_a_corrected_or_damaged_recording_are_written_again(tmp_path, small_shards):
    raw, corpus = save_talks(tmp_path / "raw", range(12)), tmp_path / "corpus"
    owsmith.build(raw, corpus, recipe=small_shards)
    before = shard_inodes(corpus)
    captions = raw / "talk3.en.vtt"
    captions.write_text(captions.read_text().replace(Talk(3, lines=4).text[0].split()[-1], "amended"))
    owsmith.build(raw, corpus)
    assert len(before.items() - shard_inodes(corpus).items()) == 1
    assert sum("amended" in row["text"] for row in windows(corpus).values()) == 1

    before, expected = shard_inodes(corpus), windows(corpus)
    (damaged := next(corpus.glob("data/*/*/*"))).write_bytes(damaged.read_bytes()[::-1])
    owsmith.build(raw, corpus)
    assert [name for name, _ in before.items() - shard_inodes(corpus).items()] == [damaged.name]
    assert windows(corpus) == expected and owsmith.verify(corpus) == {}


def change_before_cutting(monkeypatch, change):
    """Call `change` once, after all the recordings are measured."""
    pending, look_up = [change], cut.Cutter.look_up

    @wraps(look_up)
    def after_the_change(cutter, plan):
        if pending:
            pending.pop()()
        return look_up(cutter, plan)

    monkeypatch.setattr(cut.Cutter, "look_up", after_the_change)


def test_an_input_that_changed_goes_to_the_ledger_and_one_that_was_touched_is_kept(tmp_path, monkeypatch):
    raw, corpus = save_talks(tmp_path / "raw", range(4)), tmp_path / "corpus"

    def change():
        os.utime(raw / "talk0.wav", (1, 1))
        Talk(6, lines=4).save(raw / "talk1.wav", language=None)  # other audio of the same length
        (raw / "talk2.wav").unlink()

    change_before_cutting(monkeypatch, change)
    manifest = owsmith.build(raw, corpus)
    details = {name: row["detail"] for name, row in ledger(corpus).items()}
    assert details == dict.fromkeys(("talk1", "talk2"), "it changed during the build") | {"talk0": None, "talk3": None}
    assert {row["recording_id"] for row in windows(corpus).values()} == {"talk0", "talk3"}
    assert manifest.windows == len(windows(corpus))


@pytest.mark.parametrize("prune", [False, True])
def test_a_change_during_the_build_never_costs_the_corpus_its_windows(prune, tmp_path, monkeypatch):
    raw, corpus = save_talks(tmp_path / "raw", range(2)), tmp_path / "corpus"
    before = owsmith.build(raw, corpus)
    change_before_cutting(monkeypatch, (raw / "talk1.wav").unlink)
    with pytest.raises(UserError, match=r"talk1\.wav changed during the build"):
        owsmith.build(raw, corpus, prune=prune)
    assert owsmith.read_manifest(corpus) == before and owsmith.build(raw, corpus).windows == before.windows


def test_the_corpus_is_whole_between_any_two_steps_of_publishing(tmp_path, monkeypatch):
    raw, corpus = save_talks(tmp_path / "raw", range(3)), tmp_path / "corpus"
    before, seen = owsmith.build(raw, corpus, formats=["parquet", "nemo"]), []
    monkeypatch.setattr("owsmith.pipeline.corpus.folder._NUM_THREADS", 1)

    def then_read(step, *paths):
        step(*paths)
        seen.append((owsmith.read_manifest(corpus).windows, owsmith.verify(corpus)))

    for name in ("move", "remove_file"):
        monkeypatch.setattr(storage, name, partial(then_read, getattr(storage, name)))
    after = owsmith.build(save_talks(raw, range(3, 6)), corpus, formats=["shar", "nemo"])
    assert {count for count, _ in seen} == {before.windows, after.windows}
    assert len(seen) > 20 and not [problems for _, problems in seen if problems]


def test_a_takedown_deletes_what_a_failed_build_had_staged(tmp_path, monkeypatch):
    raw, corpus = save_talks(tmp_path / "raw", range(2)), tmp_path / "corpus"
    owsmith.build(raw, corpus)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk is gone"):
        calls_of(patch, transforms, "make_manifest", fail_at=1)
        owsmith.build(save_talks(raw, [2]), corpus)
    word = Talk(1, lines=4).text[0].split()[1].encode()

    def files_with_the_word():
        return [file for file in Path(corpus, ".owsmith").rglob("*") if file.is_file() and word in file.read_bytes()]

    assert files_with_the_word()
    owsmith.takedown(corpus, videos="talk1")
    assert not files_with_the_word()
