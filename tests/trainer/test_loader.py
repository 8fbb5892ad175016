import io
import shutil
from collections import Counter
from dataclasses import replace
from itertools import islice, pairwise

import fsspec
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from small_models import OWSM, OWSM_CTC, vocabulary
from support import rows as parquet_rows
from tones import tone_row, write_rows

from owsmith import UserError
from owsmith.io.shar import read_cuts, read_shar
from owsmith.pipeline.corpus.shar import write_shar
from owsmith.schemas.corpus import WINDOW_SCHEMA
from owsmith.schemas.training import RowFilter, TrainSettings
from owsmith.trainer.asr.collate import AsrCollator
from owsmith.trainer.data.audio import read_pcm16
from owsmith.trainer.data.corpora import open_corpora
from owsmith.trainer.data.index import RowGroup, build_index
from owsmith.trainer.data.loader import load_steps, rows_in_order
from owsmith.trainer.data.sampler import Sampler

MEGABYTE = 2**20


def row_groups_of(sizes, corpus=0, language="eng"):
    return [RowGroup(corpus, "", 0, 0, language, rows, 10.0 * rows, MEGABYTE * rows) for rows in sizes]


def sampled(sampler, count, position=0):
    """Return `count` pairs of (row group, row), from `position` on."""
    pairs = []
    for buffer in sampler.buffers(position):
        skip = max(position - buffer.first_position, 0)
        pairs += zip(buffer.row_groups[skip:], buffer.rows[skip:], strict=True)
        if len(pairs) >= count:
            break
    return pairs[:count]


def index_of(corpora, **filters):
    return build_index(open_corpora(corpora), "train", RowFilter(**filters))


@settings(max_examples=40)
@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=12), st.integers(1, 70), st.integers(1, 200), st.integers(0, 99)
)
def test_each_epoch_has_every_row_once_and_any_position_can_be_sought(sizes, batch, megabytes, position):
    sampler = Sampler(row_groups_of(sizes), TrainSettings(batch_size=batch, shuffle_megabytes=megabytes))
    every, total = sorted((row_group, row) for row_group, size in enumerate(sizes) for row in range(size)), sum(sizes)
    rows = sampled(sampler, 2 * total + 120)
    assert sorted(rows[:total]) == sorted(rows[total : 2 * total]) == every
    assert sampled(sampler, 20, position) == rows[position : position + 20]
    for buffer in islice(sampler.buffers(0), 8):
        assert len(buffer.rows) <= megabytes / 2 or len(set(buffer.row_groups)) == 1


def test_the_order_is_shuffled_anew_and_each_rank_reads_its_own_row_groups():
    row_groups, run_settings = row_groups_of([64] * 256), TrainSettings(batch_size=128, shuffle_megabytes=8192)
    rows = sampled(Sampler(row_groups, run_settings), 2 * 64 * 256)
    assert len({row_group for row_group, _ in rows[:128]}) > 40
    assert rows[:128] != rows[64 * 256 :][:128]
    assert rows[:128] != sampled(Sampler(row_groups, run_settings.model_copy(update={"seed": 1})), 128)
    reads = [
        {row_group for at, (row_group, _) in enumerate(rows[: 64 * 256]) if at % 128 // 32 == rank} for rank in range(4)
    ]
    assert sum(map(len, reads)) < 1.1 * 256


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [0.8, 0.1, 0.1]),
        ({"weights": (1, 3)}, [0.25 * 8 / 9, 0.25 / 9, 0.75]),
        ({"language_temperature": 2}, [0.75 * 8 / 9, 0.25, 0.75 / 9]),
    ],
)
def test_weights_and_temperature_set_the_shares_and_no_row_runs_ahead(options, shares):
    groups = [row_groups_of([100] * 8), row_groups_of([50] * 2, language="deu"), row_groups_of([100], corpus=1)]
    owners = [number for number, group in enumerate(groups) for _ in group]
    sampler = Sampler([row_group for group in groups for row_group in group], TrainSettings(**options))
    seen = Counter(sampled(sampler, 5 * sampler.epoch_rows))
    for number, share in enumerate(shares):
        counts = [count for (row_group, _), count in seen.items() if owners[row_group] == number]
        assert sum(counts) / seen.total() == pytest.approx(share, abs=0.002)
        assert len(counts) == sum(row_group.rows for row_group in groups[number])
        assert max(counts) - min(counts) <= 1


@pytest.mark.parametrize(("edges", "workers"), [([0, 6], 1), ([0, 3, 6], 3), ([0, 1, 3, 4, 6], 2)])
def test_ranks_and_workers_share_out_the_same_rows_with_none_lost_or_repeated(tmp_path, edges, workers):
    for shard in range(3):
        write_rows(tmp_path / str(shard % 2), [tone_row(f"{shard}-{row}") for row in range(14)], name=str(shard))
    index, run_settings = (
        index_of([tmp_path / "0", tmp_path / "1"]),
        TrainSettings(batch_size=6, shuffle_megabytes=0.05),
    )
    alone = [(at, row["id"]) for at, row in rows_in_order(index, run_settings, range(14), range(6))]
    assert len({name for _, name in alone[:42]}) == len({name for _, name in alone[42:]}) == 42
    shared = [
        (at, row["id"])
        for first, last in pairwise(edges)
        for step in load_steps(
            index, run_settings, range(2, 14), [range(at, at + 1) for at in range(first, last)], list, workers
        )
        for batch in step
        for at, row in batch
    ]
    assert sorted(shared) == alone[12:]


def test_filters_choose_rows_by_licence_language_and_score(tmp_path):
    odd = {"nc": {"license": "CC-BY-NC-4.0"}, "low": {"score": 0.3}, "deu": {"language": "deu"}}
    rows = [tone_row(name, **odd.get(name, {})) for name in ("a", "nc", "low", "b", "deu")]
    write_rows(tmp_path, [*rows, tone_row("c", license="CC-BY-3.0")])
    index = index_of(tmp_path, licenses=["cc by"], languages=["en-GB"], min_score=0.5)
    names = [row["id"] for _, row in rows_in_order(index, TrainSettings(batch_size=3), range(1), range(3))]
    assert (index.rows, sorted(names)) == (3, ["a", "b", "c"])


def test_parquet_and_shar_on_disk_and_in_a_store_give_the_same_rows(corpus, tmp_path):
    only_shar = shutil.copytree(corpus, tmp_path / "shar", ignore=shutil.ignore_patterns("data", "evidence"))
    manifest = only_shar / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"data/', '"gone/'))
    for name, folder in (("parquet", corpus), ("shar", only_shar)):
        fsspec.filesystem("memory").put(str(folder), f"/loader/{name}", recursive=True)
    expected = sorted((row | {"words": None} for row in parquet_rows(corpus / "data/train")), key=lambda row: row["id"])
    for path in (corpus, only_shar, "memory://loader/parquet", "memory://loader/shar"):
        index = index_of(path)
        rows = rows_in_order(index, TrainSettings(batch_size=index.rows), range(1), range(index.rows))
        assert (
            sorted(({it: row[it] for it in WINDOW_SCHEMA.names} for _, row in rows), key=lambda it: it["id"])
            == expected
        )


def test_a_shar_clip_is_found_however_wrong_the_guess_of_its_place(tmp_path):
    rng, empty = np.random.default_rng(0), dict.fromkeys(WINDOW_SCHEMA.names)
    sizes, names = [100] * 10 + [2**21] * 12 + [100] * 10, [f"{'long' * 30 * (at % 2)}{at}" for at in range(32)]
    clips = [{"bytes": rng.bytes(size), "path": f"{name}.flac"} for name, size in zip(names, sizes, strict=True)]
    paths = "shar/recording.s.tar", "shar/cuts.s.jsonl.gz"
    write_shar(str(tmp_path), *paths, "train", (empty | tone_row(it["path"][:-5], audio=it) for it in clips))
    cuts = read_cuts(path := str(tmp_path / "shar/cuts.s.jsonl.gz"))
    for numbers in ([0], [11, 12], [17, 31], [21], [31]):
        assert [row["audio"] for row in read_shar(path, cuts, numbers)] == [clips[at] for at in numbers]
    skewed = [row | {"duration": 0.01 if at > 9 else 30} for at, row in enumerate(cuts)]
    assert [row["audio"] for row in read_shar(path, skewed, [10])] == [clips[10]]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda shard: shard.write_bytes(shard.read_bytes()[:-9]), "not of its listed size"),
        (lambda shard: shard.write_bytes(bytes(shard.stat().st_size)), "cannot be read"),
        (lambda shard: shard.unlink(), "a file is missing"),
        (lambda shard: (shard.parents[3] / "manifest.json").unlink(), "not a finished corpus"),
    ],
)
def test_a_broken_corpus_is_named_before_any_training(corpus, tmp_path, damage, cause):
    damage(next(shutil.copytree(corpus, tmp_path / "copy").glob("data/train/*/*.parquet")))
    with pytest.raises(UserError, match=cause):
        index_of(tmp_path / "copy")


def test_audio_in_any_encoding_has_its_level_and_another_rate_is_refused():
    def row(rate, subtype):
        soundfile.write(file := io.BytesIO(), np.full(800, 0.25), rate, subtype, format="WAV")
        return {"id": "x", "audio": {"bytes": file.getvalue()}}

    assert read_pcm16(row(16_000, "FLOAT")).tolist() == read_pcm16(row(16_000, "PCM_16")).tolist() == [8192] * 800
    with pytest.raises(UserError, match="not 16 kHz mono"):
        read_pcm16(row(44_100, "PCM_16"))


def test_times_move_with_the_leading_silence_and_the_published_shares_hold():
    tokens, row = vocabulary(), tone_row(0, start=0.5)
    batch = AsrCollator(replace(OWSM, mels=80), tokens, TrainSettings())([(at, row) for at in range(200)])
    timed = [
        (audio, it.target)
        for audio, it in zip(batch.audio, batch.examples, strict=True)
        if tokens.no_timestamps not in it.target
    ]
    onsets = [audio.nonzero()[0].item() / 16_000 for audio, _ in timed]
    assert [tokens.time_of(answer[2]) for _, answer in timed] == pytest.approx(onsets, abs=0.011)
    assert min(onsets) < 3 < 27 < max(onsets)
    assert 80 < len(timed) < 120
    assert 80 < sum(tokens.start_of_prompt in it.context for it in batch.examples) < 120
    assert 0.72 < batch.keep_frames.float().mean() < 0.82  # ten masks of 2.5% on average, which may overlap
    assert 0.65 < batch.keep_mels.float().mean() < 0.75
    assert batch.seconds == pytest.approx(200 * row["duration"])


def test_a_long_target_loses_its_prompt_and_timestamps_before_it_counts_as_over_long():
    tokens, run_settings = vocabulary(), TrainSettings(prompt_share=1, timestamp_share=1)
    row = tone_row("row", [0, 1])
    plain = 4 + len(tokens.encode(row["text"]))
    batches = [
        AsrCollator(OWSM, tokens, run_settings.model_copy(update={"max_tokens": max_tokens}))([(0, row)])
        for max_tokens in (100, plain + 1, plain, plain - 1)
    ]
    assert [len(batch.examples[0].context) > 1 for batch in batches] == [True, False, False, False]
    assert [tokens.no_timestamps in batch.examples[0].target for batch in batches[:3]] == [False, False, True]
    assert [batch.faults for batch in batches] == [[], [], [], [("row", "over_long")]]
    for config in (OWSM, OWSM_CTC):
        batch = AsrCollator(config, tokens, run_settings)([(0, tone_row("wordy", text="tide " * 400))])
        assert (batch.examples[0].transcript, batch.faults) == (None, [("wordy", "over_long")])
