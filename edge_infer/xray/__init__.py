"""Few-shot findings on chest X-rays: enrols classes from a few films, and scores films in batches."""
