"""The networks, in plain PyTorch. They know nothing of files, tokens or search."""
