"""Describes the hardware and the libraries, for `doctor` and for the record of a benchmark."""

import importlib.metadata
import platform
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from edge_infer.kernels.cuda.driver import CudaError, driver_version, list_gpus
from edge_infer.system.cores import usable_cores
from edge_infer.system.version import __version__

_PACKAGES = re.compile(r"av|numpy|onnxruntime([-_]gpu)?|triton|cuda[-_]bindings|tensorrt([-_]rtx)?([-_]cu\d+)?", re.I)
_GPU_STATE = "driver_version,pstate,clocks.sm,clocks.max.sm,clocks.mem,power.limit"


def describe_machine() -> dict[str, Any]:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):  # only Linux on x86 names it here
        processor = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
    return {
        "processor": processor,
        "cores": usable_cores(),
        "system": f"{platform.system()} {platform.machine()}",
        **_describe_gpus(),
        "versions": {"edge-infer": __version__, "python": platform.python_version(), **installed_versions()},
    }


def installed_versions() -> dict[str, str]:
    """The libraries that decide what runs here, and how fast."""
    names = {package.metadata["Name"] or "" for package in importlib.metadata.distributions()}
    return {
        name.lower().replace("_", "-"): importlib.metadata.version(name)
        for name in sorted(filter(_PACKAGES.fullmatch, names))
    }


def _describe_gpus() -> dict[str, Any]:
    try:
        cuda, gpus = driver_version(), list_gpus()
    except CudaError as error:
        return {"gpus": [], "no_gpu_because": str(error)}
    return {
        "gpus": [
            {
                "name": gpu.name,
                "capability": gpu.target.capability,
                "multiprocessors": gpu.target.multiprocessors,
                "memory_gib": round(gpu.memory_bytes / 2**30, 1),
            }
            for gpu in gpus
        ],
        "driver_cuda": cuda,
        "gpu_state": _ask("nvidia-smi", f"--query-gpu={_GPU_STATE}", "--format=csv"),
        "jetson_power_mode": _ask("nvpmodel", "-q"),
    }


def _ask(*command: str) -> list[str] | None:
    """The lines that one of NVIDIA's programs prints, where it is installed."""
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=5, check=True).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return None
