"""Units shared by every part."""

Seconds = float

SAMPLE_RATE = 16_000
WINDOW_SECONDS: Seconds = 30.0
