"""Turns labelled scans into checkpoints. Needs the `train` extra."""
