"""Start or join Ray, and run work on it."""
