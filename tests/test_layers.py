"""Imports point one way: command line -> training, export -> runtime -> kernels."""

import ast
import os
import subprocess
import sys
from pathlib import Path

from pydicom.examples import get_path

from tests.scans import without

ROOT = Path(__file__).parents[1]
NEEDS_TORCH = ("torch", "timm", "edge_infer.training", "edge_infer.export")


def imports(folder, anywhere=True):
    for path in (ROOT / folder).rglob("*.py"):
        tree = ast.parse(path.read_text())
        for node in ast.walk(tree) if anywhere else tree.body:
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


def test_imports_point_one_way():
    command_line = ROOT / "edge_infer" / "cli"
    for path, name in imports("kernels"):
        assert not name.startswith("edge_infer") or name.startswith("edge_infer.kernels"), path
    for path, name in imports("edge_infer"):
        if path.parent != command_line and path.name != "__main__.py":
            assert not name.startswith((*NEEDS_TORCH, "edge_infer.cli")), path
    for path, name in imports("edge_infer/cli", anywhere=False):
        assert not name.startswith(NEEDS_TORCH), path
    for path, name in (*imports("training"), *imports("export")):
        assert not name.startswith("edge_infer.cli"), path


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
