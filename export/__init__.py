"""Turns checkpoints into model folders. Needs the `train` extra."""
