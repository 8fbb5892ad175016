"""ML-SUPERB: upstreams, the official layout, splits from a corpus, whole benchmarks on tones, and the score."""

import io
import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
import transformers
from small_models import OWSM, OWSM_CTC, STACK, noise, small
from support import WHISPER_TINY, rows
from tones import tone_row, write_rows

import owsmith
from owsmith import UserError
from owsmith.models.decoding.ctc_prefix import prefix_search
from owsmith.models.networks.probe import Probe, ProbeConfig
from owsmith.models.networks.wavlablm import unit_frames
from owsmith.models.precision import Compute
from owsmith.models.upstream import Upstream
from owsmith.trainer.data.corpora import open_corpora
from owsmith.trainer.probing import official, splits
from owsmith.trainer.probing.scoring import monolingual_report, overall_scores
from owsmith.trainer.probing.sets import normalise_text, write_corpus

FP32 = Compute("cpu", "fp32")
SMALL = {"width": 16, "batch_size": 4, "micro_batch": 4, "average": 1, "time_masks": 0, "frequency_masks": 0}


def write_set(root, name, words, ids=None, rate=16_000):
    """Each utterance is two of the words, in either order, and each word is written as one letter."""
    (folder := root / name / "wav").mkdir(parents=True)
    for split, count in (("train", 8), ("dev", 2), ("test", 4)):
        lines = []
        for at in range(count):
            spoken, identifier = words[:: 1 - 2 * (at % 2)], ids[at] if ids and split == "train" else f"{split}_{at}"
            samples, _ = soundfile.read(io.BytesIO(tone_row(0, spoken, start=0.1 + at / 50)["audio"]["bytes"]))
            # Beeps in faint noise are learnt in fewer steps than long tones.
            samples = (
                samples * (np.arange(len(samples))[::-1] % 6400 // 800 == 5) + noise(len(samples) / 16_000, at) / 9
            )
            soundfile.write(folder / f"{identifier}.wav", np.repeat(samples, rate // 16_000), rate)
            lines.append(f"{identifier}\tx.wav\t{''.join('abcd'[word] for word in spoken)}[cough].")
        (folder.parent / f"transcript_10min_{split}.txt").write_text(
            "\r\n".join([*lines, "empty x.wav", ""]), "utf-8-sig"
        )


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory):
    root = tmp_path_factory.mktemp("superb")
    write_set(root, "mls/eng", [0, 1])
    write_set(root, "fleurs/cmn", [2, 3], rate=48_000)
    write_set(root, "commonvoice/tur", [0, 3], [f"cv_tur_{number:06}" for number in range(95, 103)])
    return root


def test_whispers_layers_are_those_of_transformers():
    audio, name = noise(1), WHISPER_TINY
    folder = owsmith.models.hub.fetch(name)
    features = transformers.AutoFeatureExtractor.from_pretrained(folder)(
        audio, sampling_rate=16_000, return_tensors="pt"
    )
    with torch.no_grad():
        expected = transformers.WhisperModel.from_pretrained(folder).encoder(**features, output_hidden_states=True)
    actual = Upstream(name, FP32)(torch.from_numpy(audio))
    assert actual.shape == (5, 49, 384)
    assert torch.allclose(actual[:, :20], torch.cat(expected.hidden_states)[:, :20], atol=0.02)


def test_every_kind_of_upstream_gives_fifty_frames_a_second_and_draws_no_random_number(tmp_path, recipe):
    for name, config in (("owsm", OWSM), ("ctc", OWSM_CTC)):
        owsmith.save_model(small(config), tmp_path / name)
    sizes = {"fbank": (1, 80), "mfcc": (1, 39), "wavlablm-tiny": (5, 128), recipe.measure.aligner: (13, 768)}
    for name, (layers, width) in (
        sizes | dict.fromkeys((str(tmp_path / "owsm"), str(tmp_path / "ctc")), (3, 16))
    ).items():
        before = torch.get_rng_state()
        assert Upstream(name, FP32)(torch.from_numpy(noise(1.13))).shape == (layers, unit_frames(18_080), width)
        assert torch.equal(before, torch.get_rng_state())


def test_padding_does_not_change_a_probes_output():
    network, clips = Probe(ProbeConfig(STACK, 2, 10, tuple("-ab"))).eval(), [torch.randn(30, 10), torch.randn(61, 10)]
    (together, frames), (alone, _) = network(clips), network(clips[:1])
    assert torch.allclose(together[0, :12], alone[0, :12], atol=1e-4) and frames.tolist() == [12, 28]


def test_the_search_finds_repeats_a_token_in_the_first_frame_and_one_spread_over_many():
    spikes = torch.eye(300)[[7, 0, 7, 7, 299, 0, 1]] * 20
    assert prefix_search(spikes.log_softmax(1)) == [7, 7, 299, 1]
    spread = torch.tensor([0.987, 0.001, 0.012]).log().expand(100, -1)
    assert prefix_search(spread) == [2] and prefix_search(spread[:10]) == []


def test_text_loses_its_bracketed_spans_and_ascii_punctuation():
    assert normalise_text("[noise] It's  done, [laugh] ¿straße?") == "ITS DONE ¿STRASSE"


def test_few_shot_languages_keep_their_listed_utterances_and_bad_audio_is_counted(benchmark, tmp_path):
    root = shutil.copytree(benchmark, tmp_path / "data")
    (root / "mls/eng/wav/train_0.wav").write_bytes(b"RIFF")
    soundfile.write(root / "mls/eng/wav/train_1.wav", noise(21), 16_000)
    sets = [official.read_set(str(root), name, "10min") for name in official.set_names(str(root))]
    assert [speech_set.name for speech_set in sets if speech_set.is_monolingual] == ["fleurs/cmn", "mls/eng"]
    write_corpus(tmp_path / "multi", sets, is_multilingual=True)
    train = rows(tmp_path / "multi/data/train")
    assert [row["recording_id"] for row in train if row["language"] == "tur"] == ["cv_tur_000095", "cv_tur_000101"]
    assert {row["text"] for row in train} == {"AB", "BA", "CD", "DC", "AD"} and len(train) == 16
    assert max(row["duration"] for row in train) < 1.1
    assert json.loads((tmp_path / "multi/left-out.json").read_bytes()) == {
        "train: no readable audio": 1,
        "train: over 20 s": 1,
    }
    assert len(official.FEW_SHOT_UTTERANCES) == 20 and {
        sum(map(len, ids.values())) for ids in official.FEW_SHOT_UTTERANCES.values()
    } == {5}


def test_a_corpus_is_split_by_speaker_and_its_short_track_lies_within_the_long(tmp_path):
    english = [tone_row(at, channel_id=f"speaker{at % 12}", duration=30.0) for at in range(240)]
    german = [tone_row(f"de{at}", language="deu", channel_id="one") for at in range(5)]
    write_rows(write_rows(tmp_path, english + german, group=50), [tone_row("held", language="deu")], "test")
    (deu, short), (_, long) = (
        splits.sets_from_corpus(open_corpora(tmp_path)[0], "ours", track) for track in splits.TRACK_SECONDS
    )
    assert {split: len(utterances) for split, utterances in long.splits.items()} == {
        "train": 120,
        "dev": 20,
        "test": 20,
    }
    assert len(short.splits["train"]) == 20 and {it.id for it in short.splits["train"]} < {
        it.id for it in long.splits["train"]
    }
    speakers = [{int(utterance.recording_id) % 12 for utterance in split} for split in long.splits.values()]
    assert sum(map(len, speakers)) == len(set().union(*speakers))
    assert [utterance.recording_id for utterance in deu.splits["test"]] == ["held"]
    assert deu.splits["dev"] and len(deu.splits["dev"] + deu.splits["train"]) == 5
    assert len(short.splits["train"][0].read_audio()) == 6400


def test_probes_learn_each_task_and_few_shot_languages_are_scored_apart(benchmark, tmp_path):
    options = SMALL | {"tasks": ["joint"], "steps": 200, "learning_rate": 3e-3, "width": 32}
    actual = owsmith.probe(benchmark, "fbank", tmp_path, **options)["upstreams"]["fbank"]["joint"]
    assert actual["normal"]["cer"] <= 0.15 and actual["normal"]["accuracy"] >= 0.85
    assert (actual["normal"]["utterances"], actual["few_shot"]["utterances"]) == (8, 4)
    assert set(actual["by_language"]) == {"eng", "cmn", "tur"}


def test_the_command_adds_a_language_and_an_upstream_and_trains_nothing_twice(benchmark, tmp_path, run):
    corpus = write_rows(tmp_path / "ours", [tone_row(at, [at % 4], "fra", channel_id=str(at)) for at in range(12)])
    command = "probe", benchmark, corpus, "--out", tmp_path / "out", "--languages=en,fr", "--few-shot=fr", "--steps=1"
    command += ("--width=16", "--batch-size=2", "--upstream=fbank")
    code, out, _ = run(*command)
    assert not code and "Not as published" in out and "asr cer, few-shot" in out
    assert sum(row["language"] == "fra" for row in rows(tmp_path / "out/sets/multilingual/data/train")) == 5
    code, out, errors = run(*command, "--upstream=wavlablm-tiny", "--tasks=lid", "--json")
    assert "fbank, lid" not in errors and "wavlablm-tiny, lid" in errors
    assert len(json.loads(out)["upstreams"]["wavlablm-tiny"]["lid"]["layer_weights"]) == 5
    assert "was begun with steps 1, not 2" in run(*command, "--steps=2")[0]


def test_a_folder_of_the_wrong_level_is_named(benchmark, tmp_path):
    with pytest.raises(UserError, match="no <source>/<language>"):
        owsmith.probe(benchmark / "mls", "fbank", tmp_path)


def test_the_score_weighs_tasks_alike_between_filter_banks_and_the_best():
    def results(mono, normal, few_shot, accuracy):
        asr = {"normal": {"cer": normal}, "few_shot": {"cer": few_shot}}
        return {"mono": {"normal": {"cer": mono}}, "asr": asr, "lid": {"normal": {"accuracy": accuracy}}}

    actual = {"fbank": results(0.8, 0.6, 0.6, 0.1), "a": results(0.4, 0.2, 0.5, 0.5), "b": results(0.6, 0.4, 0.4, 0.9)}
    assert overall_scores(actual) == {"fbank": 0, "a": 750, "b": 750}
    assert overall_scores({"a": actual["a"]}) == {"a": None}
    by_set = {name: {"normal": {"cer": cer}} for name, cer in {"a/eng": 0.1, "b/eng": 0.3, "a/fra": 0.6}.items()}
    assert monolingual_report(by_set)["normal"]["cer"] == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"track": "1h"}, "transcript_1h_train.txt is missing"),
        ({"tasks": ["speaker"]}, "the tasks some of"),
        ({"languages": ["fi"]}, "No language has speech"),
        ({"upstreams": ["fbank", "fbnak"]}, "fbnak is no model"),
    ],
)
def test_a_mistake_is_named_before_any_training(benchmark, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        owsmith.probe(benchmark, out=tmp_path / "out", **{"upstreams": "fbank"} | options)
    assert not (tmp_path / "out").exists()
