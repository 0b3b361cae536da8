"""Char-CNN and VDCNN without their padding. `strip.py` explains the idea, so read it first."""
