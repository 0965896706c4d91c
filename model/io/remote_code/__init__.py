"""The Python files that `baton export` writes beside the weights, for transformers to import."""
