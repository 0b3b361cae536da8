"""The life cycle that `train`, `tune` and `auto` share. `lifecycle.py` is its outline."""
