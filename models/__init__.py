"""Networks, tokenizers, checkpoints and precision."""
