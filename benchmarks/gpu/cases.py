"""The cases, by name, and the parts that they make up. A part is one command, and one file of results."""

DEADLINE_VARIABLE = "GPU_BENCHMARK_DEADLINE"  # tells a case when it will be stopped, in seconds since 1970
# The backbone, at 224 px, and the batch size.
BACKBONES = {f"backbone-{name}-batch{batch}": (name, batch) for name, batch in (("b3", 1), ("b7", 64), ("b0", 1))}
# The head, the type of its weights and features, and the batch size.
HEADS = {
    f"{head}-{dtype}-batch{batch}": (head, dtype, batch)
    for batch in (1, 16, 256, 4096)
    for head in ("mahalanobis", "subspace-vote")
    for dtype in ("float32", "float16")
}
# By part, the module that runs it and its cases.
PARTS = {
    "tests": ("benchmarks.gpu.hardware_tests", ["tests"]),
    **{backbone: ("benchmarks.gpu.backbone", [name]) for name, (backbone, _) in BACKBONES.items()},
    "heads": ("benchmarks.gpu.heads", [*HEADS]),
    "decisions": ("benchmarks.gpu.decisions", ["decisions-views", "decisions-xray"]),
}
