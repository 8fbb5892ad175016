"""What lets one Beam graph run well on one machine and on a cluster."""
