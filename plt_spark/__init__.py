"""Extreme multi-label classification by probabilistic label trees, trained on Spark."""
