"""Place caption lines in the audio."""
