"""Whisper as a witness: which language a clip is in, and how much it bears out a text."""

import json
from dataclasses import dataclass

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from owsmith.models.hub import fetch
from owsmith.models.precision import Compute
from owsmith.models.whisper import KeysAndValues, Whisper
from owsmith.schemas.errors import UserError
from owsmith.schemas.languages import to_iso639_3
from owsmith.schemas.units import SAMPLE_RATE, WINDOW_SECONDS, Seconds

_FFT, _HOP = 400, 160


@dataclass(frozen=True)
class Hearing:
    """One encoder pass, shared by language ID and scoring."""

    memories: list[KeysAndValues]
    languages: dict[str, float]  # probability by ISO 639-3 code


class Witness:
    def __init__(self, name: str, compute: Compute) -> None:
        from transformers.audio_utils import mel_filter_bank

        folder = fetch(name)
        try:
            marks = json.loads((folder / "generation_config.json").read_bytes())
            self._language_tokens = {to_iso639_3(mark[2:-2]): token for mark, token in marks["lang_to_id"].items()}
            self._task_tokens = [marks["task_to_id"]["transcribe"], marks["no_timestamps_token_id"]]
            self._start, self._end = marks["decoder_start_token_id"], marks["eos_token_id"]
            self._network = compute.prepare(Whisper.load(folder))
        except (OSError, KeyError) as error:
            raise UserError(f"{name} is not a multilingual Whisper model: name one in measure.witness.") from error
        self._compute = compute
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.encode_special_tokens = True  # a caption that spells out "<|endoftext|>" is only text
        bins = self._network.config.num_mel_bins
        filters = mel_filter_bank(_FFT // 2 + 1, bins, 0.0, SAMPLE_RATE / 2, SAMPLE_RATE, "slaney", "slaney")
        self._filters = torch.from_numpy(filters.T).float().to(compute.device)
        self._language_rows = self._network.decoder.embed_tokens.weight[list(self._language_tokens.values())]
        self._silence = self.hear(np.zeros(4 * SAMPLE_RATE, np.float32))

    def knows(self, language: str) -> bool:
        return language in self._language_tokens

    def _log_mel(self, audio: Tensor) -> Tensor:
        window = torch.hann_window(_FFT, device=audio.device)
        power = torch.stft(audio, _FFT, _HOP, window=window, return_complex=True)[:, :-1].abs().square()
        mel = (self._filters @ power).clamp(min=1e-10).log10()
        return (mel.clamp(min=mel.max() - 8) + 4) / 4

    def _decode(self, tokens: list[int], memories: list[KeysAndValues]) -> Tensor:
        return self._network.decoder(torch.tensor([tokens], device=self._compute.device), memories)[0]

    @torch.inference_mode()
    def hear(self, audio: np.ndarray, padding: Seconds = 1.0) -> Hearing:
        """Encode the first 30 s of a clip and some silence after it.

        Whisper was trained on clips padded to 30 s, and needs that to write freely. To judge a given text and name
        the language it does as well with a second, at a fraction of the cost.
        """
        length = min(len(audio) + round(padding * SAMPLE_RATE), round(WINDOW_SECONDS * SAMPLE_RATE))
        padded = np.pad(audio[:length], (0, max(0, length - len(audio))))
        mel = self._log_mel(torch.from_numpy(padded).to(self._compute.device))
        memories = self._network.decoder.remember(self._network.encoder(mel[None].to(self._compute.dtype)))
        logits = self._language_rows @ self._decode([self._start], memories)[0]
        return Hearing(memories, dict(zip(self._language_tokens, logits.float().softmax(0).tolist(), strict=True)))

    @torch.inference_mode()
    def token_scores(self, hearing: Hearing, text: str, language: str) -> tuple[np.ndarray, np.ndarray]:
        """Each token's log-probability given the clip, and given silence. The last is that of stopping there."""
        prompt = [self._start, self._language_tokens[language], *self._task_tokens]
        room = self._network.config.max_target_positions - len(prompt)
        tokens = self._tokenizer.encode(" " + text, add_special_tokens=False).ids[:room]
        heard = (hearing, self._silence)
        states = torch.stack([self._decode(prompt + tokens, each.memories)[len(prompt) - 1 :] for each in heard])
        logits = self._network.proj_out(states).float()
        targets = torch.tensor([*tokens, self._end], device=logits.device).expand(2, -1)
        given_audio, given_silence = (logits.gather(2, targets[..., None])[..., 0] - logits.logsumexp(2)).cpu().numpy()
        return given_audio, given_silence
