"""OWSM presets with random weights and a vocabulary of the published size, for timing against ESPnet."""

import random
import string
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import torch
from packed import window
from speech import chapters

import owsmith
from owsmith.models.tokens.owsm import OwsmVocabulary, train_vocabulary
from owsmith.schemas.corpus import Row
from owsmith.schemas.units import WINDOW_SAMPLES

ESPNET = Path(__file__).resolve().parents[1] / "scripts/espnet"


@cache
def full_vocabulary() -> OwsmVocabulary:
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(3, 7))) for _ in range(70_000)]
    return train_vocabulary([word + end for word in words for end in ("", "s", "ed")], ["eng"])


def random_model(preset: str) -> owsmith.Model:
    torch.manual_seed(0)
    model = owsmith.create_model(preset, full_vocabulary())
    assert model.vocabulary.size == owsmith.PRESETS[preset].vocabulary
    return model


def with_espnet(script: str, *arguments: object) -> str:
    """The last line that one of ESPnet's scripts prints."""
    command = [ESPNET / "python", ESPNET / script, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1]


def full_windows(seed: int, count: int) -> list[Row]:
    """30 s of real speech each. Only the size of a label matters here, so it is 100 random tokens in four segments."""
    vocabulary, chance = full_vocabulary(), random.Random(seed)
    words = [token[1:] for token in vocabulary.tokens if token[1:].isalpha() and len(vocabulary.encode(token[1:])) == 1]
    speech = np.concatenate([said.samples for said in chapters(seed, minutes=count / 2)])
    rows = []
    for number, clip in enumerate(speech[: count * WINDOW_SAMPLES].reshape(count, -1)):
        segments = [
            {"start": 7.0 * at, "end": 7.0 * at + 6, "text": " ".join(chance.sample(words, 25))} for at in range(4)
        ]
        rows.append(window(str(number), clip, segments, prev_text=" ".join(chance.sample(words, 100))))
    return rows
