"""The computer that edge-infer runs on: its files, caches, cores and GPUs."""
