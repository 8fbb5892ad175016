"""Our Whisper against transformers', in fp32, on real clips: the logits, and greedy text with and without times."""

import argparse

import torch
import transformers
from speech import clips

import owsmith
from owsmith.models.decoding.batches import as_windows
from owsmith.models.decoding.windows import Window, WindowReader

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=1)
speech = clips(parser.parse_args().seed, 50, sets="")
transformers.logging.set_verbosity_error()
torch.set_grad_enabled(False)

for name in ("openai/whisper-tiny", "openai/whisper-base"):
    model, processor = owsmith.load_model(name), transformers.WhisperProcessor.from_pretrained(name)
    theirs, vocabulary = transformers.WhisperForConditionalGeneration.from_pretrained(name).eval(), model.vocabulary
    worst, same = 0.0, {False: 0, True: 0}
    for said in speech:
        features = processor(said.samples, sampling_rate=16_000, return_tensors="pt").input_features
        opening = [vocabulary.start, *vocabulary.opening(said.language), vocabulary.no_times]
        tokens = torch.tensor([opening + vocabulary.encode(said.text)])
        difference = model.network(as_windows([said.samples], "cpu"), tokens) - theirs(features, None, tokens).logits
        worst = max(worst, difference.abs().max().item())
        for timed in same:
            options = {"language": said.language, "return_timestamps": timed, "force_unique_generate_call": True}
            expected = theirs.generate(features, task="transcribe", **options)[0].tolist()
            read = WindowReader(model.network, vocabulary, "cpu", owsmith.Decoding(timestamps=timed, temperatures=(0,)))
            found = read([Window(said.samples, language=said.language)])[0].tokens
            is_same = found == [token for token in expected if not vocabulary.end <= token < vocabulary.first_time]
            same[timed] += is_same
            if not is_same:
                print(f"  ours {vocabulary.decode(found)!r:.200}\n  theirs {vocabulary.decode(expected)!r:.200}")
    print(f"{name}: logits within {worst:.1e}; the same tokens on {same[False]} of 50, and with times on {same[True]}")
