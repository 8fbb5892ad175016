"""Write shards, the ledger and the card."""
