"""Runs the tests that need a real GPU."""

import subprocess
import sys

from benchmarks.gpu.contest import record
from benchmarks.gpu.turns import preparing

if __name__ == "__main__":
    pytest = [sys.executable, "-m", "pytest", "-q", "-rfs", "--tb=short", "--confcutdir=tests/gpu", "-m", "hardware"]
    lines = []
    with preparing(), subprocess.Popen([*pytest, "tests/gpu"], stdout=subprocess.PIPE, text=True) as done:
        for line in done.stdout:
            print(line, end="")  # at once, in case time runs out
            lines.append(line.rstrip())
    skipped = [line.split(": ", 1)[1] for line in lines if line.startswith("SKIPPED")]
    record(sys.argv[1], {"passed": done.returncode == 0, "summary": lines[-1], "skipped_because": skipped})
    sys.exit(done.returncode)
