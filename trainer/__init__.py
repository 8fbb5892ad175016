"""Training and evaluation. It imports neither Beam nor yt-dlp."""
