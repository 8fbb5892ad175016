"""Store the decisions that a person makes in a review, and apply them in a build."""
