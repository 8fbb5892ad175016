"""Compare whisper-tiny's WER and time on hard short clips: LibriSpeech's test-other, and Common Voice in English."""

import argparse
import time

from speech import Utterance, clip_rows, read_samples, word_error_rate
from timing import hardware
from whisper_speed import contenders

MODEL = "openai/whisper-tiny"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["owsmith", "transformers, fp32", "faster-whisper, int8"])
    rows = [row for row in clip_rows() if row["set"] in ("librispeech-test-other", "commonvoice")]
    speech = [Utterance(read_samples(row), row["text"]) for row in rows if row["language"] == "en"]
    print(hardware(), f"{len(speech)} clips")
    for name in parser.parse_args().only:
        load, options = contenders("cpu")[name]
        transcribe = load(MODEL, "cpu", **options)
        transcribe([speech[0].samples])
        began = time.perf_counter()
        texts = transcribe([utterance.samples for utterance in speech])
        print(f"{name}: {word_error_rate(speech, texts, MODEL):.2%} in {time.perf_counter() - began:.1f} s", flush=True)
