"""Runs the GPU tests and benchmarks, and writes gpu-NAME-PART.json for each part, as its results come.

The parts are tests, b3, b7, b0, heads and decisions. With no --only, they run one after another.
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
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from benchmarks.gpu.cases import DEADLINE_VARIABLE, PARTS

ROOT = Path(__file__).parents[2]
_MEMORY_FOR_A_WORKER = 3 * 2**30
_SAVE_EVERY_S = 2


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
            [sys.executable, "-u", *arguments],
            cwd=folder,
            env=os.environ | {DEADLINE_VARIABLE: str(deadline)},
            stdout=printed,
            stderr=errors,
            start_new_session=True,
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


def read_case(name: str, folder: Path, error: str | None) -> dict:
    """All that a case has recorded, even if it broke off afterwards."""
    recorded = folder / f"{name}.json"
    case = {"name": name, "ours_ms": None, "best_peer": None, "best_peer_ms": None}
    case |= json.loads(recorded.read_text()) if recorded.exists() else {}
    return case | ({"error": error} if error else {})


def save(out: Path, part: str, machine: dict, cases: list[dict]) -> None:
    gpu, versions = machine["gpus"][0]["name"], dict(machine["versions"])
    for case in cases:
        versions |= case.pop("versions", {})
    hardware = {key: value for key, value in machine.items() if key != "versions"}
    report = {"gpu": gpu, "versions": versions, "machine": hardware, "cases": cases}
    slug = re.sub(r"[^a-z0-9]+", "-", f"{gpu} {part}".lower().removeprefix("nvidia")).strip("-")
    out.mkdir(parents=True, exist_ok=True)
    path = out / f"gpu-{slug}.json"
    path.with_suffix(".partial").write_text(json.dumps(report, indent=2) + "\n")
    path.with_suffix(".partial").replace(path)


def run_together(parts: dict[str, list[str]], folder: Path, machine: dict, options: argparse.Namespace) -> bool:
    """Whether every case of these parts came to its end."""
    deadline = time.time() + options.seconds
    memory = int(machine["gpus"][0]["memory_gib"] * 2**30)
    with ThreadPoolExecutor(max(1, min(2 * machine["cores"], memory // _MEMORY_FOR_A_WORKER))) as pool:
        jobs = {
            name: pool.submit(run, ["-m", PARTS[part][0], name, str(options.pictures)], folder, deadline)
            for part, names in parts.items()
            for name in names
        }
        running = True
        while running:
            running = wait(jobs.values(), _SAVE_EVERY_S).not_done
            errors = {name: job.result()[1] for name, job in jobs.items() if job.done()}
            for part, names in parts.items():
                save(options.out, part, machine, [read_case(name, folder, errors.get(name)) for name in names])
    for name, error in errors.items():
        case = read_case(name, folder, error)
        print({key: value for key, value in case.items() if value is not None and not isinstance(value, dict)})
    return not any(errors.values())


def choose(wanted: list[str]) -> dict[str, list[str]]:
    """By part, the cases that belong to a wanted part, or whose names hold a wanted text."""
    chosen = {
        part: [name for name in names if part in wanted or any(text in name for text in wanted)]
        for part, (_, names) in PARTS.items()
    }
    return {part: names for part, names in chosen.items() if names}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks" / "results", help="the folder to write in")
    parser.add_argument("--only", nargs="+", help="parts, or texts in the names of cases, to prepare side by side")
    parser.add_argument("--seconds", type=float, default=460, help="for each part, or for all of --only together")
    parser.add_argument("--pictures", type=os.path.abspath, help="for decisions: holds views/ and xray/, of PNG files")
    options = parser.parse_args()
    parts = choose(options.only or [part for part in PARTS if part != "decisions" or options.pictures])
    if not parts:
        parser.error(f"no part or case is named like {' or '.join(options.only)}; the parts are {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as scratch:
        stage(folder := Path(scratch))
        script = "import json, edge_infer.system.machine as m; print(json.dumps(m.describe_machine()))"
        output, error = run(["-c", script], folder, time.time() + 60)
        if error or not (machine := json.loads(output))["gpus"]:
            print(f"error: no GPU can be used: {error or machine.get('no_gpu_because')}", file=sys.stderr)
            return 2
        groups = [parts] if options.only else [{part: names} for part, names in parts.items()]
        finished = [run_together(group, folder, machine, options) for group in groups]
    return int(not all(finished))


if __name__ == "__main__":
    sys.exit(main())
