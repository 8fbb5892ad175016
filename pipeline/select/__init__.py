"""Apply a recipe to the evidence."""
