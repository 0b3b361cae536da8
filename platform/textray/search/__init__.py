"""Runs of many trials: one runner, with a policy for `tune` and one for `auto`."""
