"""Encoders, which turn texts into ids, and the clean-up and tokenizing that they share."""
