"""The step loop, its batches, and its metrics."""
