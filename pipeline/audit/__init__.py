"""Report on a corpus from its ledger."""
