"""Compare models on many datasets, and learn how far the ranking depends on them."""
