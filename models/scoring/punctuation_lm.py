"""Run the Hugging Face language model that restores case and punctuation."""

import torch

from owsmith.models.hub import fetch, import_transformers
from owsmith.models.precision import Compute
from owsmith.schemas.errors import UserError

# The answer may have this many times the tokens of the original text, and a few more.
_MAX_LENGTH_RATIO = 1.4
_EXTRA_TOKENS = 8


class PunctuationLm:
    """A language model that answers one prompt at a time: a chat model, a plain causal one, or an encoder-decoder."""

    def __init__(self, name: str, compute: Compute) -> None:
        transformers = import_transformers()
        folder = fetch(name)
        # Such models overflow fp16, and their few large activations do not survive int8.
        dtype = torch.bfloat16 if compute.device == "cuda" else torch.float32
        try:
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            model_class = (
                transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
            )
            network = model_class.from_pretrained(folder, weights_only=True, dtype=dtype, trust_remote_code=False)
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except (ValueError, OSError) as error:
            raise UserError(f"{name} is not a language model that writes text: name one in restore.model.") from error
        self._network = network.to(compute.device).eval()

    @torch.inference_mode()
    def answer(self, prompt: str, original_text: str) -> str:
        """Decode an answer to the prompt greedily. It is cut off once it is much longer than `original_text`."""
        tokenizer = self._tokenizer
        if tokenizer.chat_template:
            messages = [{"role": "user", "content": prompt}]
            inputs = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
            )
        else:
            inputs = tokenizer(prompt, return_tensors="pt")
        max_tokens = _EXTRA_TOKENS + round(_MAX_LENGTH_RATIO * len(tokenizer.tokenize(original_text)))
        output = self._network.generate(**inputs.to(self._network.device), max_new_tokens=max_tokens, do_sample=False)[
            0
        ]
        if not self._network.config.is_encoder_decoder:
            output = output[inputs["input_ids"].shape[1] :]  # a causal model's output begins with the prompt
        return str(tokenizer.decode(output, skip_special_tokens=True))
