"""Time the words of a transcript or of captions, outside a build."""
