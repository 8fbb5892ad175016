"""Text normalisation, metrics, bootstrap intervals, and whole evaluations of one model or two."""

import json

import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from small_models import OWSM, OWSM_CTC, small
from support import WHISPER_TINY, rows
from tones import mixed_corpus, saved_model, tone_row, write_rows

import owsmith
from owsmith import UserError
from owsmith.language.normalise import normalised_words
from owsmith.models.tokens.owsm import train_vocabulary
from owsmith.schemas.transcript import Segment
from owsmith.trainer.data.index import LanguagePair
from owsmith.trainer.data.noise import add_pink_noise
from owsmith.trainer.evaluation import metrics
from owsmith.trainer.evaluation.biasing import BiasingList
from owsmith.trainer.evaluation.bootstrap import paired_differences, summarise
from owsmith.trainer.evaluation.scoring import ScoredWindow


@pytest.mark.parametrize(
    ("language", "one", "other"),
    [
        (
            "eng",
            "Mr. Smith won’t pay twenty-five dollars for the colour!",
            "mister smith will not pay $25 for the color",
        ),
        ("deu", "„Die Straße“, sagte er.", "die STRASSE sagte er"),
        ("tur", "IŞIK İçin", "ışık için"),
        ("rus", "Всё ещё", "все еще"),
        ("ara", "أَهْلًا وسهلاً", "اهلا وسهلا"),
        ("zho", "今天 天气，很好。", "今天天气很好"),
        ("fra", "e\u0301te\u0301", "Été"),
    ],
)
def test_ways_of_writing_the_same_words_are_no_error(language, one, other):
    assert normalised_words(one, language) == normalised_words(other, language) != []


def test_diacritics_count_as_errors_and_unspaced_scripts_count_by_letter():
    def counts(reference, hypothesis, language):
        return metrics.transcript_counts(normalised_words(reference, language), normalised_words(hypothesis, language))

    assert counts("काम की बात", "कम की बात", "hin")["wer"] == (1, 3)
    assert counts("schön", "schon", "deu") == {"wer": (1, 1), "cer": (1, 5)}
    assert counts("今天天气很好", "今天天汽很好", "zho") == {"wer": (1, 6), "cer": (1, 6)}


@pytest.mark.parametrize(
    ("language", "tokeniser", "reference", "hypothesis"),
    [
        (
            "deu",
            "13a",
            ["Der Hund beißt den Mann.", "Es regnet heute sehr."],
            ["Der Hund beißt den Herrn.", "Es regnet."],
        ),
        ("zho", "zh", ["今天天气很好。", "我不知道他在哪里"], ["今天天气不错。", "我不知道他在哪儿"]),
    ],
)
def test_bleu_and_chrf_are_sacrebleus(language, tokeniser, reference, hypothesis):
    counts = [metrics.translation_counts(*pair, language) for pair in zip(reference, hypothesis, strict=True)]
    bleu, chrf = (
        metrics.compute_metric(name, np.sum([pair[name] for pair in counts], axis=0)) for name in ("bleu", "chrf")
    )
    assert bleu == pytest.approx(sacrebleu.corpus_bleu(hypothesis, [reference], tokenize=tokeniser).score)
    assert chrf == pytest.approx(sacrebleu.corpus_chrf(hypothesis, [reference]).score)


def test_each_error_is_attributed_to_a_rare_word_or_to_the_rest():
    reference, hypothesis = map(
        str.split, ("we met aoife in the old town of cork", "we met eefa in old town of cork cork uh")
    )
    assert metrics.bias_counts(reference, hypothesis, {"aoife", "cork"}) == {
        "biased_wer": (2, 2),
        "unbiased_wer": (2, 7),
    }


@given(*[st.lists(st.sampled_from("abc"), max_size=8)] * 2)
def test_biased_and_unbiased_errors_make_up_an_alignment(reference, hypothesis):
    (rare, listed), (other, rest) = metrics.bias_counts(reference, hypothesis, {"a"}).values()
    assert listed + rest == len(reference)
    assert (
        metrics.error_counts(reference, hypothesis)[0]
        <= rare + other
        <= 4 / 3 * metrics.error_counts(reference, hypothesis)[0]
    )


def test_a_list_of_rare_words_is_read_as_people_save_it(tmp_path):
    names = ["Aoife", "São Paulo", *(f"word{letter}{other}" for letter in "abcdefgh" for other in "abcdefgh")]
    (tmp_path / "list.txt").write_text("\r\n".join(names) + "\r\n\r\n", "utf-16")
    prompt = BiasingList(tmp_path / "list.txt").prompt(normalised_words("Aoife went to São Paulo.", "eng"), "eng", 0)
    assert {"Aoife", "São Paulo"} < set(prompt.split(", ")) < set(names)
    assert len(prompt.split(", ")) == 30


def test_repetition_timestamp_error_and_snr_are_measured():
    assert [metrics.has_repetition(text, 30, 5) for text in ("I mean, " * 5, "I mean, " * 4, "1000000 ......")] == [
        True,
        False,
        False,
    ]
    reference = [Segment(0, 2, "Red fox."), Segment(3, 5, "Blue sky"), Segment(6, 7, "at night.")]
    hypothesis = [Segment(0.5, 2.25, "red fox"), Segment(3, 8, "blue sky at night")]
    assert metrics.timestamp_counts(reference, hypothesis, "eng") == (0.5 + 0.25 + 0 + 1, 4)
    clip = np.sin(np.arange(50_000, dtype=np.float32))
    assert 10 * np.log10(clip.var() / (add_pink_noise(clip, 7, 1) - clip).var()) == pytest.approx(7, abs=0.05)


def scored_windows(errors, recordings):
    pairs = enumerate(zip(errors, recordings, strict=True))
    return [
        ScoredWindow(at, 0, str(recording), LanguagePair("eng", None), 1, counts={"wer": (wrong, 20)})
        for at, (wrong, recording) in pairs
    ]


def test_intervals_cover_the_truth_when_errors_are_correlated_within_recordings():
    rng, recordings, covered = np.random.default_rng(0), np.repeat(np.arange(30), 5), 0
    for _ in range(60):
        low, high = summarise(scored_windows(rng.binomial(20, rng.uniform(0, 0.4, 30)[recordings]), recordings))[
            "wer_interval"
        ]
        covered += low <= 0.2 <= high
        assert high - low < 0.13
    assert covered >= 52


def test_a_paired_comparison_sees_a_gain_that_the_two_intervals_hide():
    errors = np.random.default_rng(0).integers(1, 20, 60)
    first, second = scored_windows(errors, range(60)), scored_windows(errors - (np.arange(60) % 4 == 0), range(60))
    assert summarise(second)["wer_interval"][1] > summarise(first)["wer"]
    gap = paired_differences(first, second)
    assert gap["wer"] == pytest.approx(0.0125)
    assert gap["wer_interval"][0] > 0
    assert gap["wer_p"] < 0.01
    assert paired_differences(first, first) == {"wer": 0, "wer_interval": [0, 0], "wer_p": 1}


def test_whisper_on_a_built_corpus_reports_every_metric(corpus, tmp_path, run):
    (tmp_path / "rare.txt").write_text(max(rows(corpus / "data/test")[0]["text"].split(), key=len))
    options = ["--json", "--snr", "-10 dB", "--bias", tmp_path / "rare.txt"]
    report = json.loads(run("evaluate", WHISPER_TINY, corpus, *options)[1])
    assert next(iter(report)) == "wer"
    assert report["cer"] <= report["wer"] < 0.15 < 0.5 < report["wer_at_-10_db"]
    assert (report["language_accuracy"], report["repetition_failures"]) == (1, 0)
    assert report["timestamp_error"] < 0.6
    assert max(report[name] for name in ("unbiased_wer", "prompted_unbiased_wer", "prompted_biased_wer")) < 0.2
    assert (report["splits"], report["windows"]) == ({str(corpus): "test"}, len(rows(corpus / "data/test")))
    assert report["by_language"]["eng"]["wer"] == report["by_domain"]["unknown"]["wer"] == report["wer"]
    assert set(report["on_silence"]) == {"silence", "faint noise", "loud noise"}


def test_two_models_are_compared_in_and_out_of_the_training_domain(tmp_path, run):
    seen, first = mixed_corpus(tmp_path / "seen"), saved_model(tmp_path / "first", OWSM_CTC)
    odd = [
        tone_row(1, language="fra"),
        tone_row(2, target="fra"),
        tone_row(3, audio=None),
        tone_row(4, [], task="nospeech"),
    ]
    unseen = write_rows(tmp_path / "[unseen]", [tone_row(0), *odd], "test")
    _, out, _ = run(
        "train",
        seen,
        "--model",
        first,
        "--out",
        tmp_path / "run",
        "--steps=12",
        "--learning-rate=0.02",
    )
    assert "12 steps" in out
    report = owsmith.evaluate(tmp_path / "run", [seen, unseen], against=first)
    assert {name: group["windows"] for name, group in report["by_domain"].items()} == {"in": 1, "out": 3}
    assert report["left_out"] == {"the model cannot translate into fra": 1, "bad audio": 1}
    assert list(report["by_language"]) == ["eng", "fra", "silence"]
    assert report["difference"]["cer"] == pytest.approx(report["cer"] - report["against"]["cer"], abs=1e-5)
    assert report["by_language"]["silence"]["false_speech"] == 0
    assert owsmith.evaluate(first, seen, split="train", limit=5)["windows"] == 5
    _, shown, _ = run("evaluate", tmp_path / "run", seen, unseen, "--against", first)
    assert all(part in shown for part in ("difference", "[unseen]", "domain", "on silence", "1 windows were left out"))
    for cause, options in {"no test split": {"split": "test"}, "No window": {"languages": ["ja"]}}.items():
        with pytest.raises(UserError, match=cause):
            owsmith.evaluate(first, seen, **options)


@pytest.mark.parametrize("config", [OWSM, OWSM_CTC], ids=["owsm", "owsm-ctc"])
@pytest.mark.parametrize(("token", "language"), [("cmn", "zho"), ("fil", "tgl"), ("swh", "swa")])
def test_either_of_owsms_two_tokens_for_a_language_is_right(config, token, language, tmp_path):
    tokens = train_vocabulary(["tide"], ["cmn", "eng", "fil", "swa", "swh", "tgl", "zho"])
    model = small(config, tokens=tokens)
    head = model.network.decoder.output if config is OWSM else model.network.ctc
    head.bias.data[tokens.languages[token]] += 30
    head.bias.data[tokens.end] += 40  # so that a decoder stops at once
    owsmith.save_model(model, tmp_path / "model")
    corpus = write_rows(tmp_path / "corpus", [tone_row(0, segments=[]) | {"language": language}])
    assert owsmith.evaluate(tmp_path / "model", corpus)["language_accuracy"] == 1
