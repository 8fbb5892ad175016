"""Vocabularies, and the multitask format that is written in them."""
