"""What a model is asked to predict: losses, links, heads and metrics, as records."""
