"""How good a model is on a corpus."""
