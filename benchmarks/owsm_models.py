"""OWSM presets with random weights and a vocabulary of the published size, for timing against ESPnet."""

import random
import string
import subprocess
from functools import cache
from pathlib import Path

import torch

import owsmith
from owsmith.models.tokens.owsm import OwsmVocabulary, train_vocabulary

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
