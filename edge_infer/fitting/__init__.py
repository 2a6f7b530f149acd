"""Fits a head to features: class statistics, the threshold and the temperature. Needs no torch."""

FALSE_REJECTION_RATE = 0.05  # the default share of good frames or films that may be rejected
