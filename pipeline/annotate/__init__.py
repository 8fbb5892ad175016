"""Write an audited dataset again in its own format: with a verdict on each row, and without the bad rows."""
