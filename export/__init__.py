"""Turns checkpoints into model folders, and those into engines. Only what reads a checkpoint needs torch."""

MARGIN = 0.01  # by default, how far accuracy and AUROC may fall below fp32's
