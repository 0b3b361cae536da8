"""Load a model: texts in, probabilities out."""
