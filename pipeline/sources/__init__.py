"""Find recordings."""
