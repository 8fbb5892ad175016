"""From a corpus's shards to batches."""
