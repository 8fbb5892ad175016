"""Train the universal aligner: a CTC head on Whisper's frozen encoder. docs/aligner.md describes the result.

The encoder is run once over several differently augmented copies of the data, and its states are kept in memory: about
0.4 GB for each hour of each copy. Then the head is trained on those states.
"""

import argparse
import logging
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from augment import augment, music, random_level
from clips import Clip, read_clips

from owsmith.language.codes import UNDETERMINED
from owsmith.models import hub
from owsmith.models.audio_source import InMemoryAudio
from owsmith.models.checkpoints.ctc_head import save_head
from owsmith.models.networks.ctc_head import CtcHead, CtcHeadConfig
from owsmith.models.precision import choose_compute
from owsmith.models.scoring.head_training import Example, HeadSchedule, train_head
from owsmith.models.scoring.universal_aligner import FrozenEncoder
from owsmith.models.vad.silero import SileroVad
from owsmith.models.vad.speech_regions import PAUSE_THRESHOLD, VadResult
from owsmith.pipeline.align.spoken_line import has_digits, training_letters
from owsmith.pipeline.measure.models import configure_torch
from owsmith.schemas.recording import Span
from owsmith.schemas.units import SAMPLE_RATE

_ENCODER = "openai/whisper-base"
_ENCODER_LAYERS = (4, 6)
# The other sets of `speech` are in the trial, and so must stay unheard.
_SPEECH_SETS = {"ljspeech", "fleurs", "librispeech-test-other"}
_MAX_CLIP_SECONDS = 22  # slowed down, it must still fit in Whisper's window
_CHUNK_SECONDS = (5, 13)  # a build cuts chunks of up to 12 s
_MARGIN_SECONDS = (0.1, 0.5)  # of the silence that is left at each end of a clip
_MUSIC_CHUNKS_PER_COPY = 30  # with no speech in them

# The language is hidden from half of the examples, so that the head also learns to read one that it is not told.
_SCHEDULE = HeadSchedule(epochs=6, batch_size=6, peak_learning_rate=2e-3, language_dropout=0.5)
_DROPOUT = 0.1


def _is_usable(row: dict[str, Any]) -> bool:
    """Return whether a clip can be trained on."""
    is_allowed = "set" not in row or row["set"] in _SPEECH_SETS
    return is_allowed and row["duration"] <= _MAX_CLIP_SECONDS and not has_digits(row["text"])


def _speech_range(clip: Clip, vad: SileroVad) -> tuple[int, int]:
    """Return the first sample of a clip's speech, and the one after its last."""
    whole = Span(0, len(clip.samples) / SAMPLE_RATE)
    regions = VadResult.from_audio(InMemoryAudio(clip.samples), vad).speech_regions(whole, PAUSE_THRESHOLD) or [whole]
    return round(regions[0].start * SAMPLE_RATE), round(regions[-1].end * SAMPLE_RATE)


def _chunks(
    clips: Sequence[Clip], speech_ranges: Sequence[tuple[int, int]], rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, str]]:
    """Join the clips, in a random order and with short pauses, into chunks. Yield the samples and letters of each."""
    pieces: list[np.ndarray] = []
    texts: list[str] = []
    for index in rng.permutation(len(clips)):
        first, last = speech_ranges[index]
        before, after = (rng.uniform(*_MARGIN_SECONDS, 2) * SAMPLE_RATE).astype(int)
        piece = clips[index].samples[max(first - before, 0) : last + after]
        if pieces and sum(map(len, pieces)) + len(piece) > rng.uniform(*_CHUNK_SECONDS) * SAMPLE_RATE:
            yield np.concatenate(pieces), " ".join(texts)
            pieces, texts = [], []
        pieces.append(piece / piece.std())
        texts.append(training_letters(clips[index].text, clips[index].language))
    yield np.concatenate(pieces), " ".join(texts)


def _encode_language(
    clips: list[Clip], encoder: FrozenEncoder, vad: SileroVad, voices: list[np.ndarray], copies: int, seed: int
) -> list[Example]:
    """Return the examples of one language: a clean copy of its clips, and then the augmented ones."""
    language = clips[0].language
    rng = np.random.default_rng([seed, *language.encode()])
    speech_ranges = [_speech_range(clip, vad) for clip in clips]
    examples = []
    for copy in range(copies):
        for samples, letters in _chunks(clips, speech_ranges, rng):
            samples = augment(samples, voices, rng) if copy else random_level(samples, rng)
            examples.append(Example(encoder.states(samples).half(), letters, language))
    return examples


def _music_examples(encoder: FrozenEncoder, count: int, seed: int) -> list[Example]:
    rng = np.random.default_rng(seed)
    lengths = (rng.uniform(*_CHUNK_SECONDS, count) * SAMPLE_RATE).astype(int)
    chunks = (random_level(music(length, rng), rng) for length in lengths)
    return [Example(encoder.states(chunk).half(), "", UNDETERMINED) for chunk in chunks]


def _train_head(examples: list[Example], encoder_width: int, arguments: argparse.Namespace) -> CtcHead:
    torch.manual_seed(arguments.seed)
    languages = tuple(sorted({example.language for example in examples} - {UNDETERMINED}))
    config = CtcHeadConfig(hub.version(_ENCODER), encoder_width, _ENCODER_LAYERS, languages, arguments.width)
    head = CtcHead(config, _DROPOUT).to(examples[0].states.device)
    return train_head(head, examples, _SCHEDULE._replace(epochs=arguments.epochs, seed=arguments.seed))


def main(arguments: argparse.Namespace) -> None:
    """Encode the data, and train the head. If asked, train one more on the same states but for those of `world`."""
    cores, began = os.process_cpu_count() or 1, time.perf_counter()
    configure_torch()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("owsmith").setLevel(logging.INFO)
    encoder = FrozenEncoder(_ENCODER, _ENCODER_LAYERS, choose_compute())
    teach, speech, world = (read_clips(arguments.data / name, _is_usable) for name in ("teach", "speech", "world"))
    synthetic = read_clips(arguments.synthetic, _is_usable) if arguments.synthetic else {}
    voices = [clip.samples for clips in teach.values() for clip in clips]
    encode = partial(
        _encode_language, encoder=encoder, vad=SileroVad(), voices=voices, copies=arguments.copies, seed=arguments.seed
    )
    examples = _music_examples(encoder, _MUSIC_CHUNKS_PER_COPY * arguments.copies, arguments.seed)
    with ThreadPoolExecutor(cores) as threads:
        for encoded in threads.map(encode, [*synthetic.values(), *speech.values(), *world.values(), *teach.values()]):
            examples += encoded
            print(f"Encoded {encoded[0].language}, after {time.perf_counter() - began:.0f} s", flush=True)

    torch.set_num_threads(cores)
    save_head(_train_head(examples, encoder.width, arguments), arguments.out)
    if arguments.without_world:
        others = [example for example in examples if example.language not in world]
        save_head(_train_head(others, encoder.width, arguments), arguments.without_world)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds teach/, world/ and speech/")
    parser.add_argument("--synthetic", type=Path, help="the folder that synthesise.py wrote")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the head")
    parser.add_argument("--without-world", type=Path, help="a folder for a second head, which never hears world/")
    parser.add_argument("--copies", type=int, default=3, help="of the data; all but the first are augmented")
    parser.add_argument("--epochs", type=int, default=_SCHEDULE.epochs, help="passes over all the copies")
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--seed", type=int, default=0)
    main(parser.parse_args())
