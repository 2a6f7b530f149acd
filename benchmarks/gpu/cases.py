"""The cases, by name."""

# The backbone, at 224 px, and the batch size.
BACKBONES = {f"backbone-{name}-batch{batch}": (name, batch) for name, batch in (("b3", 1), ("b7", 64), ("b0", 1))}
# The head, the type of its weights and features, and the batch size.
HEADS = {
    f"{head}-{dtype}-batch{batch}": (head, dtype, batch)
    for batch in (1, 16, 256, 4096)
    for head in ("mahalanobis", "subspace-vote")
    for dtype in ("float32", "float16")
}
# The module that times each.
CASES = dict.fromkeys(BACKBONES, "benchmarks.gpu.backbone") | dict.fromkeys(HEADS, "benchmarks.gpu.measure")
