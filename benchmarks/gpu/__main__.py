"""Runs every GPU test and benchmark within 8 minutes, and writes benchmarks/results/gpu-NAME.json.

python -m benchmarks.gpu [--out FOLDER] [--only TEXT]

It needs no network and no install: torch, Triton, cuda-bindings, pytest and the runtime's libraries must be present.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path

from benchmarks.gpu.cases import CASES

ROOT = Path(__file__).parents[2]
TOTAL_S, TESTS_S = 450, 150
_MEMORY_FOR_A_WORKER = 4 * 2**30


def stage(folder: Path) -> None:
    """Lay the checkout out as an install would."""
    ignore = shutil.ignore_patterns("__pycache__")
    for name in ("edge_infer", "benchmarks", "examples", "tests"):
        shutil.copytree(ROOT / name, folder / name, ignore=ignore)
    for name in ("export", "kernels", "training"):
        shutil.copytree(ROOT / name, folder / "edge_infer" / name, ignore=ignore)
    shutil.copy(ROOT / "pyproject.toml", folder)


def run(arguments: list[str], folder: Path, deadline: float) -> tuple[str, str | None]:
    """What a Python process printed, and why it failed, if it did. A crash or a hang ends only that process."""
    if (left_s := deadline - time.time()) <= 0:
        return "", "no time was left"
    # Files, since a pipe would stay open for as long as any of its children lives.
    with tempfile.TemporaryFile("w+") as printed, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            [sys.executable, "-u", *arguments], cwd=folder, stdout=printed, stderr=errors, start_new_session=True
        )
        try:
            status = process.wait(left_s)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        printed.seek(0), errors.seek(0)
        output, complaint = printed.read(), errors.read()
    if status == 0:
        return output, None
    print(output[-4000:], complaint[-2000:], file=sys.stderr)
    last_line = (complaint.strip() or output.strip() or f"status {status}").splitlines()[-1]
    return output, "it ran out of time" if status is None else last_line.replace(str(folder), ".")


def run_case(name: str, arguments: list[str], folder: Path, deadline: float) -> dict:
    """A case prints a JSON line after each peer, so one that breaks off keeps what it had measured."""
    output, error = run(arguments, folder, deadline)
    lines = [line for line in output.splitlines() if line.startswith("{") and line.endswith("}")]
    empty = {"name": name, "ours_ms": None, "best_peer": None, "best_peer_ms": None}
    return empty | (json.loads(lines[-1]) if lines else {}) | ({"error": error} if error else {})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks" / "results", help="where to write")
    parser.add_argument("--only", default="", help="run only the cases whose names hold this, and no tests")
    options, started = parser.parse_args(), time.time()
    if not (names := [name for name in CASES if options.only in name]):
        parser.error(f"no case is named like {options.only!r}; there are {', '.join(CASES)}")
    with tempfile.TemporaryDirectory() as scratch:
        stage(folder := Path(scratch))
        script = "import json, edge_infer.machine as m; print(json.dumps(m.describe_machine()))"
        output, error = run(["-c", script], folder, started + 60)
        if error or not (machine := json.loads(output))["gpus"]:
            print(f"error: no GPU can be used: {error or machine.get('no_gpu_because')}", file=sys.stderr)
            return 2
        gpu = machine["gpus"][0]["name"]
        report = {"gpu": gpu, "versions": machine.pop("versions"), "machine": machine, "tests": None, "cases": []}
        slug = re.sub(r"[^a-z0-9]+", "-", f"{gpu} {options.only}".lower().removeprefix("nvidia")).strip("-")
        options.out.mkdir(parents=True, exist_ok=True)
        path = options.out / f"gpu-{slug}.json"

        def save() -> None:
            report["cases"].sort(key=lambda case: names.index(case["name"]))
            path.with_suffix(".partial").write_text(json.dumps(report, indent=2) + "\n")
            path.with_suffix(".partial").replace(path)

        if not options.only:
            pytest = ["-m", "pytest", "-q", "--tb=short", "--confcutdir=tests/gpu", "-m", "hardware", "tests/gpu"]
            output, error = run(pytest, folder, started + TESTS_S)
            report["tests"] = {"passed": error is None, "summary": error or output.splitlines()[-1]}
            print("tests:", report["tests"]["summary"], flush=True)
            save()

        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        memory = min(memory, int(machine["gpus"][0]["memory_gib"] * 2**30))
        with ThreadPoolExecutor(max(1, min(machine["cores"], memory // _MEMORY_FOR_A_WORKER))) as pool:
            jobs = [pool.submit(run_case, name, ["-m", CASES[name], name], folder, started + TOTAL_S) for name in names]
            for job in as_completed(jobs):
                case = job.result()
                report["versions"] |= case.pop("versions", {})
                report["cases"].append(case)
                print({key: value for key, value in case.items() if key not in ("runs", "kernels_ms")}, flush=True)
                save()
    print(f"Wrote {path} after {time.time() - started:.0f} s")
    return int(any("error" in case for case in report["cases"]) or not (report["tests"] or {"passed": True})["passed"])


if __name__ == "__main__":
    sys.exit(main())
