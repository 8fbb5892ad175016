"""Repairs that need a model of the user's choice. Each makes new evidence from old, and stores it beside that."""
