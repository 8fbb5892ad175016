"""Embed sentences with a multilingual Sentence Transformers model, so that a translation lies near its source."""

from collections.abc import Sequence

import numpy as np
import torch
from huggingface_hub.repocard import metadata_load
from torch.nn import functional

from owsmith.language.codes import UNDETERMINED, confusable_languages, to_iso639_3
from owsmith.models.hub import fetch, import_transformers
from owsmith.models.precision import Compute
from owsmith.schemas.errors import UserError

_MODEL_CARD = "README.md"
_MAX_TOKENS = 128
_BATCH_SIZE = 16


class SentenceEncoder:
    """A text encoder whose mean-pooled output is a sentence embedding."""

    def __init__(self, name: str, compute: Compute) -> None:
        transformers = import_transformers()
        folder = fetch(name, one_of=[_MODEL_CARD])
        try:
            network = transformers.AutoModel.from_pretrained(folder, weights_only=True, trust_remote_code=False)
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except (ValueError, OSError) as error:
            raise UserError(f"{name} is not a sentence encoder: name one in measure.sentence_encoder.") from error
        self._network = network.to(compute.device).eval()
        card = (metadata_load(folder / _MODEL_CARD) if (folder / _MODEL_CARD).exists() else None) or {}
        tags = np.hstack([card.get("language", []), card.get("language_bcp47", [])])
        self._languages = {to_iso639_3(str(tag)) for tag in tags if tag != "multilingual"} - {UNDETERMINED}

    def supports_language(self, language: str) -> bool:
        """Return whether the model card lists a language. A model that lists none is taken to know them all."""
        return not self._languages or not self._languages.isdisjoint(confusable_languages(language))

    @torch.inference_mode()
    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Return a row of unit length for each text."""
        embeddings = np.empty((len(texts), self._network.config.hidden_size), np.float32)
        by_length = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        for first in range(0, len(texts), _BATCH_SIZE):
            indices = by_length[first : first + _BATCH_SIZE]
            batch = self._tokenizer(
                [texts[index] for index in indices],
                padding=True,
                truncation=True,
                max_length=_MAX_TOKENS,
                return_tensors="pt",
            ).to(self._network.device)
            states = self._network(**batch).last_hidden_state * batch["attention_mask"][..., None]
            embeddings[indices] = functional.normalize(states.sum(1).float()).cpu().numpy()
        return embeddings
