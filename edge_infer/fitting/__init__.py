"""Fits a head to features: class statistics, the threshold and the temperature. Needs no torch."""
