"""Gather the evidence on one recording; keep and drop nothing."""
