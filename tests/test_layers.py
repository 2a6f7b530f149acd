"""Imports point one way: command line -> export -> training -> runtime -> kernels."""

import ast
import os
import subprocess
import sys
from collections import Counter, defaultdict
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from pydicom.examples import get_path

from tests.support.scans import without

ROOT = Path(__file__).parents[1]


# Each may import only those before it.
LAYERS = [
    *("kernels", "arrays", "errors", "progress", "starter", "system", "sources", "preprocess", "synthetic", "data"),
    *("scorers", "backends", "model_folder", "fitting", "doctor", "views", "xray", "outputs", "tasks", "archive"),
    *("bench", "training", "export", "cli", "__main__"),
]


@cache
def modules():
    """By its name below `edge_infer`, each module's syntax tree."""
    found = {}
    for folder in ("edge_infer", "export", "kernels", "training"):
        for path in (ROOT / folder).rglob("*.py"):
            parts = [
                part for part in path.relative_to(ROOT).with_suffix("").parts if part not in ("edge_infer", "__init__")
            ]
            found[".".join(parts)] = ast.parse(path.read_text())
    del found[""]  # the table of public names, which reaches everywhere
    return found


def imports(name):
    """The modules that one imports: at its top, inside functions, or for type checking alone."""
    for node in ast.walk(modules()[name]):
        targets = []
        if isinstance(node, ast.Import):
            targets = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{name} has a relative import"
            targets = [f"{node.module}.{alias.name}" for alias in node.names]
        for target in targets:
            if target.startswith("edge_infer."):
                inner = target.removeprefix("edge_infer.")
                yield inner if inner in modules() else inner.rpartition(".")[0]


def test_imports_point_one_way():
    for name in modules():
        allowed = LAYERS[: LAYERS.index(name.partition(".")[0]) + 1]
        for target in imports(name):
            assert target.partition(".")[0] in allowed, f"{name} imports {target or 'the top of the package'}"


@pytest.mark.parametrize("depth", [2, 3, 4])
def test_no_modules_or_folders_import_each_other(depth):
    graph = defaultdict(set)
    for name in modules():
        unit = tuple(name.split(".")[:depth])
        graph[unit] |= {tuple(target.split(".")[:depth]) for target in imports(name)} - {unit}
    assert len(list(TopologicalSorter(graph).static_order())) > 100  # it raises CycleError, with the cycle


def test_few_modules_are_loose():
    assert len(list((ROOT / "edge_infer").glob("[!_]*.py"))) <= 6


def test_a_class_name_has_one_meaning():
    classes = (node for tree in modules().values() for node in tree.body if isinstance(node, ast.ClassDef))
    counts = Counter(node.name.lstrip("_") for node in classes)
    assert [name for name, count in counts.items() if count > 1] == []


def test_the_command_line_and_the_runtimes_names_load_no_torch():
    script = (
        "import sys, edge_infer.cli; assert 'numpy' not in sys.modules; "
        "from edge_infer import *; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_run_needs_neither_torch_nor_the_other_decoders():
    done = without(["torch", "av", "ml_dtypes"], "run", "--video", get_path("ybr_color"))
    assert (done.returncode, "A4C" in done.stdout) == (0, True), done.stderr


def test_bench_and_doctor_need_no_torch():
    for arguments in (
        ["doctor"],
        ["bench", "--backbone", "b0", "--size", "64", "--precision", "int8", "--frames", "2"],
    ):
        done = without(["torch", "timm", "triton", "matplotlib"], *arguments)
        assert (done.returncode, "onnxruntime" in done.stdout) == (0, True), done.stderr


def test_missing_extra_names_the_install_line():
    done = without(["torch"], "export", "checkpoint", "--out", "model")
    assert (done.returncode, "pip install '.[train]'" in done.stderr) == (2, True), done.stderr


def test_telemetry_is_off_before_onnxruntime_loads():
    script = "import edge_infer, os, sys; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=environment) == "1 False\n"
