"""Labelled data: its tables, its files and their patients."""

UNKNOWN = "unknown"  # the label that never becomes a view
