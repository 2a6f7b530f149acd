"""Trains and evaluates the few-shot ensemble of subspaces (Kshitiz, Garg and Paul 2023), and its baselines."""
