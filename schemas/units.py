"""Units shared by every part."""

Seconds = float

SAMPLE_RATE = 16_000
FULL_SCALE = 32768  # of 16-bit samples
WINDOW_SECONDS: Seconds = 30.0
WINDOW_SAMPLES = round(WINDOW_SECONDS * SAMPLE_RATE)
TIME_STEP: Seconds = 0.02  # of the timestamps that models write
