"""Synthesise English for the universal aligner to learn from, since its spelling takes more data than we have.

Piper's public-domain voices read the words of some caption files. Piper is a tool here and no part of owsmith, so run
this with `uv run --with piper-tts`.
"""

import argparse
import json
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
from huggingface_hub import hf_hub_download
from piper_tts import PiperVoice, SynthesisConfig

import owsmith

_VOICES = ("en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", "en/en_US/john/medium/en_US-john-medium.onnx")
_PHRASE_WORDS = (5, 16)
_LENGTH_SCALES = (0.75, 1.1)  # people talk faster than these voices read


def _phrases(captions: list[Path], rng: random.Random) -> Iterator[str]:
    """Cut the captions' words into phrases of random length."""
    words = [word for path in captions for cue in owsmith.read_captions(path).cues for word in cue.text.split()]
    start = 0
    while start < len(words):
        end = start + rng.randint(*_PHRASE_WORDS)
        if text := owsmith.clean_text(" ".join(words[start:end])).text:
            yield text
        start = end


def _load_voice(name: str) -> PiperVoice:
    model, _ = (hf_hub_download("rhasspy/piper-voices", name + suffix) for suffix in ("", ".json"))
    return PiperVoice.load(model)


def main(captions: list[Path], out: Path, seed: int) -> None:
    """Write a clip for each phrase, and the `clips.jsonl` that train.py reads."""
    rng, voices = random.Random(seed), [_load_voice(name) for name in _VOICES]
    out.mkdir(parents=True)
    with (out / "clips.jsonl").open("w") as index:
        for number, text in enumerate(_phrases(captions, rng)):
            voice, config = rng.choice(voices), SynthesisConfig(length_scale=rng.uniform(*_LENGTH_SCALES), volume=0.5)
            samples = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text, config)])
            rate, path = voice.config.sample_rate, f"{number}.flac"
            soundfile.write(out / path, samples, rate)
            row = {"path": path, "language": "en", "text": text, "duration": len(samples) / rate}
            print(json.dumps(row), file=index)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captions", type=Path, nargs="+", help="English caption files")
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the clips")
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
