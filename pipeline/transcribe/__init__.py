"""Transcribe media files, and write the result as text, JSON or subtitles."""
