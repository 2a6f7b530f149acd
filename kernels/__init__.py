"""One folder for each operation, with a float64 reference and its fast versions. Knows only arrays."""
