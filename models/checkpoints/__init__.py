"""Models on disk: our own layout, Hugging Face's and ESPnet's."""
