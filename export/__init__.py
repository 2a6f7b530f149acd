"""Turns checkpoints into model folders, and those into engines. Only what reads a checkpoint needs torch."""
