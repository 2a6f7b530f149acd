"""Kills work at a chosen one of its changes to the disk."""

import csv
import json
import os
import signal
import sys
import traceback
from pathlib import Path

_CHANGES = {"write", "writelines", "flush", "truncate", "fsync", "replace", "rename", "unlink", "mkdir", "rmdir"}


def killed_at(moment, work):
    """Run `work` in a child, which gets SIGKILL before its change number `moment`. False if it ended before that."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0

    def count(frame, event, function):
        nonlocal moment
        if event == "c_call" and function.__name__ in _CHANGES and not isinstance(function.__self__, str | bytes):
            moment -= 1
            if moment < 0:
                os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.setprofile(count)
        work()
        os._exit(0)
    except BaseException:
        sys.setprofile(None)
        traceback.print_exc()
        os._exit(1)


def rows_of(path):
    """A file's rows, but for what differs from run to run."""
    with Path(path).open(newline="") as file:
        rows = csv.DictReader(file) if Path(path).suffix == ".csv" else map(json.loads, file)
        return [{name: value for name, value in row.items() if name != "latency_ms"} for row in rows]
