"""Writes results as rows and as pictures."""

PREVIEW_PORT = 8765
