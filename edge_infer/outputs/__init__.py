"""Writes results as rows and as pictures."""
