"""Read caption files."""
