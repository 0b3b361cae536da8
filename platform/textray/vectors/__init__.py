"""Word and sentence vectors: training them, and taking them from elsewhere."""
