"""Records, their Arrow schemas, language codes and the recipe."""
