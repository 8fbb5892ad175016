"""Whisper with its real weights, through the Python API and the command."""

import json

import numpy as np
import pytest
import transformers
from layouts import speech
from rapidfuzz.distance import Levenshtein
from small_models import noise
from support import WHISPER_TINY, load_audio, sample_file, save_audio

import owsmith
from owsmith import Decoding, Transcript, UserError
from owsmith.language.words import split_words
from owsmith.models import hub
from owsmith.models.decoding.long_form import owsm_seek, whisper_seek
from owsmith.models.decoding.search import Hypothesis
from owsmith.models.decoding.window_decoder import WindowDecoder, WindowRequest
from owsmith.schemas.transcript import Segment


@pytest.fixture(scope="module")
def tiny():
    return owsmith.Recogniser(WHISPER_TINY, "cpu")


def error_rate(text, expected):
    return Levenshtein.distance(split_words(text), split_words(expected)) / len(split_words(expected))


def test_greedy_tokens_are_those_of_transformers():
    folder, clips = hub.fetch(WHISPER_TINY), [speech("bread")[0][:200_000], speech("stars")[1][1].samples]
    model, theirs = owsmith.load_model(folder), transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    processor, tokens = transformers.WhisperProcessor.from_pretrained(folder), model.vocabulary
    features = processor(clips, sampling_rate=16_000, return_tensors="pt").input_features
    for timed in (False, True):
        expected = theirs.generate(
            features, return_timestamps=timed, force_unique_generate_call=True, task="transcribe"
        )
        read = WindowDecoder(model.network, tokens, "cpu", Decoding(timestamps=timed))
        assert [each.tokens for each in read([*map(WindowRequest, clips)])] == [
            [token for token in row if not tokens.end <= token < tokens.first_timestamp] for row in expected.tolist()
        ]


def test_numbers_can_be_written_as_words(tiny):
    (with_digits,), (in_words,) = (tiny.transcribe([speech("bread")[0]], Decoding(digits=it)) for it in (True, False))
    assert "45 minutes" in with_digits.text
    assert "forty five minutes" in " ".join(split_words(in_words.text))


@pytest.mark.parametrize("options", [{}, {"sequential": True}, {"carry_text": True, "beam": 2}])
def test_a_long_recording_keeps_its_words_and_their_times(tiny, options):
    (bread, first), (stars, second), (beans, third) = speech("bread"), speech("stars"), speech("beans")
    whole = np.concatenate([bread, beans, np.zeros(1_000_000, np.float32), stars])
    done = []
    (found,) = tiny.transcribe([whole], Decoding(**options), progress=done.append)
    assert error_rate(found.text, " ".join(each.text for each in first + third + second)) < 0.1
    assert (found.language, sum(done)) == ("eng", pytest.approx(found.duration, abs=0.01))
    assert all(0 <= each.start < each.end <= found.duration for each in found.segments)
    assert all(before.end <= after.start for before, after in zip(found.segments, found.segments[1:], strict=False))
    assert found.segments[-1].end == pytest.approx(found.duration, abs=1.5)
    assert not any(50 < each.start < 70 for each in found.segments)


def test_silence_and_noise_give_no_text(tiny):
    sounds = [np.zeros(320_000, np.float32), 0.1 * noise(20), noise(45), np.zeros(0, np.float32), noise(0.001)]
    for decoding in (Decoding(), Decoding(sequential=True, language="en")):
        assert [(each.text, each.language) for each in tiny.transcribe(sounds, decoding)] == [("", "und")] * 5


def test_a_prompt_or_an_example_changes_the_spelling(tiny):
    said = speech("bread")[1]

    def text(examples=(), **options):
        return next(tiny.transcribe([said[4].samples], Decoding("en", **options), examples))

    assert "45 minutes" in text().text
    assert "forty" in text(prompt="Wait forty-five minutes, or perhaps forty-six.").text
    for timestamps in (True, False):
        plain = text([(each.samples, " ".join(split_words(each.text))) for each in said[1:4]], timestamps=timestamps)
        assert plain.text.endswith("minutes before the loaf goes in")
        assert plain.text.islower()
        assert plain.segments[0].start < 1 < 3 < plain.segments[-1].end <= plain.duration
    with pytest.raises(UserError, match="examples are over 20 s"):
        text([(noise(21), "a")])


def test_each_language_is_identified_and_translated(shared_data, recipe):
    clips = [json.loads(line) for line in (shared_data / "speech/clips.jsonl").read_text().splitlines()]
    chosen = [
        next(each for each in clips if (each["set"], each["language"]) == ("fleurs", tag)) for tag in ("de", "es")
    ]
    paths, base = (
        [shared_data / "speech" / each["path"] for each in chosen],
        owsmith.Recogniser(owsmith.load_recipe().measure.witness),
    )
    for found, clip, code in zip(owsmith.transcribe(base, paths), chosen, ("deu", "spa"), strict=True):
        assert (found.language, error_rate(found.text, clip["text"]) < 0.4) == (code, True)
    assert all(
        {"the", "of", "and", "to"} & set(split_words(each.text)) for each in owsmith.transcribe(base, paths, to="en")
    )
    pause = np.zeros(480_000, np.float32)
    (mixed,) = base.transcribe([np.concatenate([load_audio(paths[0]), pause, load_audio(paths[1])])])
    assert (mixed.segments[0].language, mixed.segments[-1].language) == ("deu", "spa")


# How whisper-small's tries went on 4 s of Dhivehi: plain loops, and then a sampled one that does not compress.
LOOP = "ಸಿರಿ" + "ತಿ" * 110
SAMPLED_LOOP = "".join(np.random.default_rng(0).choice([*"ತಮಸಷಬಚಗವಲಕದಪರಯಿಾುೆ "], 240))


@pytest.mark.parametrize(
    ("tries", "ended", "expected"),
    [
        ([LOOP, SAMPLED_LOOP, "The tide."], True, "The tide."),
        ([LOOP, SAMPLED_LOOP], False, "ಸಿರಿತ"),
        ([SAMPLED_LOOP], False, ""),
        (["Good bread needs" + " salt and flour" * 9], False, "Good bread needs salt and flour"),
        (["No" + ", no" * 15], True, "No" + ", no" * 15),
    ],
    ids=["a sound try", "only loops", "only a sampled loop", "a loop of words", "real repetition"],
)
def test_a_short_clip_never_gets_a_long_loop(tiny, monkeypatch, tries, ended, expected):
    found = []
    for number, text in enumerate(tries, start=1):
        tokens = tiny.model.vocabulary.encode(text)
        found.append([Hypothesis(tokens, -0.2 * number * len(tokens), ended)])
    monkeypatch.setattr(WindowDecoder, "_search", lambda *_: found.pop(0))
    decoding = Decoding("en", timestamps=False, temperatures=(0, 0.8, 1)[: len(tries)])
    assert next(tiny.transcribe([speech("bread")[0][:64_000]], decoding)).text == expected


def test_a_loop_and_then_an_unlikely_text_on_noise_give_no_text(tiny, monkeypatch):
    loop, guess = (tiny.model.vocabulary.encode(text) for text in (LOOP, "See you next time!"))
    attempts = [[Hypothesis(loop, -0.2 * len(loop), False)], [Hypothesis(guess, -1.5 * len(guess), True)]]
    monkeypatch.setattr(WindowDecoder, "_search", lambda *_: attempts.pop(0))
    monkeypatch.setattr("owsmith.models.decoding.window_decoder._MAX_NO_SPEECH_PROBABILITY", 1.0)
    decoding = Decoding("en", timestamps=False, temperatures=(0, 0.8))
    assert next(tiny.transcribe([noise(4)], decoding)).text == "" and not attempts


def test_sequential_decoding_advances_as_published():
    first, second, cut = Segment(0, 12, "a"), Segment(13, 27, "b"), Segment(13, 29.5, "b")
    unclosed = Segment(28, 30, "c")
    assert whisper_seek([first, second], unclosed) == (2, 27)
    assert whisper_seek([first, second], None)[1] is whisper_seek([], unclosed)[1] is None
    assert owsm_seek([first, second], None, 30) == (2, 27)
    assert owsm_seek([first, second], unclosed, 30) == (2, 28)
    assert owsm_seek([first, cut], None, 30) == (1, 13)
    assert owsm_seek([cut], None, 30) == (1, 29.5)
    assert owsm_seek([], unclosed, 30) == (1, None)


@pytest.mark.parametrize("kind", ["srt", "vtt"])
def test_subtitles_hold_any_text_as_text(kind, tmp_path):
    texts = ["1 < 2 & <i>so</i> {\\an8}", "00:00:01,000 --> 00:00:02,000", "two\n\nlines 潮"]
    transcript = Transcript.from_segments(
        [Segment(3599.9996 + n, 3600.5 + n, text) for n, text in enumerate(texts)], 4000
    )
    (path := tmp_path / f"a.{kind}").write_bytes(owsmith.format_transcript(transcript, kind).encode())
    cues = owsmith.read_captions(path).cues
    assert [cue.span for cue in cues] == [(3600 + n, 3600.5 + n) for n in range(3)]
    assert "<i>" not in path.read_text("utf-8")
    assert path.read_text("utf-8").count("-->") == 3


def test_the_command_writes_each_format_and_goes_on_past_a_bad_file(run, tmp_path):
    said, model = speech("bread")[1], WHISPER_TINY
    files = [save_audio(tmp_path / "a [1].flac", said[0].samples, "flac", 44_100, "stereo"), tmp_path / "b.mp3"]
    files[1].write_text("no audio")
    files.append(save_audio(tmp_path / "c.wav", said[6].samples))
    code, out, err = run("transcribe", model, *files, "--language", "en-GB")
    assert [line[-9:] for line in out.splitlines()] == ["patience.", "", " is done."]
    assert (code, "b.mp3 was not transcribed" in err) == (1, True)
    code, out, _ = run("transcribe", model, files[2], "--format", "JSON")
    assert (code, json.loads(out)["audio"], json.loads(out)["segments"][0]["language"]) == (0, str(files[2]), "eng")
    assert run("transcribe", model, *files, "--format", "srt", "--out", tmp_path / "out")[0] == 1
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["a [1].srt", "c.srt"]
    assert owsmith.read_captions(tmp_path / "out/c.srt").cues[-1].text.endswith("is done.")
    assert "is there already" in run("transcribe", model, files[2], "--format", "srt", "--out", tmp_path / "out")[0]
    assert run("convert", model, "--out", tmp_path / "ours")[0] == 0
    assert run("transcribe", tmp_path / "ours", files[2], "--format", "vtt")[1].startswith("WEBVTT\n\n00:00:00.000 -->")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["missing.wav"], "missing.wav is not a file"),
        (["AGAIN", "--format", "srt"], "name a folder with --out"),
        (["AGAIN", "--out", "unused"], "would both be written"),
        (["--format", "doc"], "no format doc"),
        (["--language", "German"], "give one of the codes afr"),
        (["--to", "de"], "cannot translate into 'de'"),
        (["--ctc-weight", "0.3"], "no CTC head"),
        (["--precision", "int4"], "precision auto or one of"),
        (["--example", "clip.wav"], "has no text"),
    ],
)
def test_a_mistake_gets_one_sentence(run, sample, options, cause):
    path = sample_file(sample, "beans", "webm")
    code, out, _ = run("transcribe", WHISPER_TINY, path, *(path if each == "AGAIN" else each for each in options))
    assert (cause in code, out) == (True, "")


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["auto", "bf16", "fp32"])
def test_a_gpu_transcribes_as_the_cpu_does(precision):
    sounds = [np.concatenate([speech("bread")[0], speech("stars")[0]]), speech("bread")[1][0].samples]
    exact, fast = (owsmith.Recogniser(WHISPER_TINY, *each) for each in (("cpu", "fp32"), ("cuda", precision)))
    for decoding in (Decoding(), Decoding(beam=3, carry_text=True)):
        for found, expected in zip(fast.transcribe(sounds, decoding), exact.transcribe(sounds, decoding), strict=True):
            assert error_rate(found.text, expected.text) < 0.03
