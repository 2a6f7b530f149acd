"""The cases, by name: the head, the type of its weights and features, and the batch size."""

CASES = {
    f"{head}-{dtype}-batch{batch}": (head, dtype, batch)
    for batch in (1, 16, 256, 4096)
    for head in ("mahalanobis", "subspace-vote")
    for dtype in ("float32", "float16")
}
