"""Runs the tests that need a real GPU."""

import subprocess
import sys

from benchmarks.gpu.contest import record
from benchmarks.gpu.turns import preparing

if __name__ == "__main__":
    pytest = [sys.executable, "-m", "pytest", "-q", "-rfs", "--tb=short", "--confcutdir=tests/gpu", "-m", "hardware"]
    with preparing():
        done = subprocess.run([*pytest, "tests/gpu"], capture_output=True, text=True, check=False)
    lines = done.stdout.splitlines()
    skipped = [line.split(": ", 1)[1] for line in lines if line.startswith("SKIPPED")]
    record(sys.argv[1], {"passed": done.returncode == 0, "summary": lines[-1], "skipped_because": skipped})
    print(done.stdout)
    sys.exit(done.returncode)
