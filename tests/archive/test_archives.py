"""Runs that are killed and go on, runs on a Ray cluster, and runs that touch no network."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from itertools import islice
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from edge_infer.archive import Job, list_files, run_archive
from edge_infer.errors import UsageError
from edge_infer.model_folder import ModelFolder
from tests.support.films import write_films
from tests.support.kills import rows_of
from tests.support.scans import cli, command, cut, dicom, save, scan, scans, without, write_video


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    root = tmp_path_factory.mktemp("archive")
    for study in range(4):
        (folder := root / f"study {study}").mkdir()
        write_video(folder / "a.avi", scans("four", 40, study))
        Image.fromarray(scan("two", study)).save(folder / "b.png")
    cut(write_video(root / "study 0" / "cut.avi", scans(count=20)))
    (root / "study 0" / "empty.mp4").touch()
    save(dicom(scan(), Modality="CT"), root / "study 1" / "ct.dcm")
    return root


@pytest.fixture(scope="module")
def unbroken(archive, model_path, tmp_path_factory):
    output = tmp_path_factory.mktemp("unbroken") / "rows.csv"
    return cli("run", archive, "--model", model_path, "--json", "--output", output, status=1).stdout, rows_of(output)


KILLED_IN_A_CLIP = """
import os
from edge_infer.cli import main
from edge_infer.outputs.rows import RowWriter

def write_and_die(self, row, write=RowWriter.write):
    write(self, row)
    if "study 1" in row.source and row.frame == 20:
        os.kill(os.getpid(), 9)

RowWriter.write = write_and_die
main()
"""


def test_a_killed_run_goes_on_and_ends_as_an_unbroken_one(archive, model_path, unbroken, tmp_path):
    outputs = ["--json", "--output", tmp_path / "rows.csv", "--report", tmp_path / "report.html"]
    arguments = ["run", archive, "--model", model_path, *outputs]
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_A_CLIP, *arguments], capture_output=True, check=False)
    assert killed.returncode == -9
    first = (tmp_path / "rows.csv").read_text().splitlines()[:41]
    done = cli(*arguments, status=1)
    assert "Going on after" in done.stderr
    assert (done.stdout, rows_of(tmp_path / "rows.csv")) == unbroken
    assert (tmp_path / "rows.csv").read_text().splitlines()[:41] == first, "the same latencies, so not done again"
    assert (tmp_path / "report.html").read_text().count("<section") == 9
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.html", "rows.csv"]


def stop_after(count, job, root, output):
    with closing(run_archive(job, list_files([root])[0], output)) as outcomes:
        return list(islice(outcomes, count))


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(1, 10), st.floats(0, 1), st.floats(0, 1))
def test_any_cut_of_the_output_or_the_journal(archive, model_path, unbroken, tmp_path, files, rows, notes):
    job, output = Job(ModelFolder.open(model_path)), tmp_path / "rows.csv"
    output.unlink(missing_ok=True)  # the last example's, beside which new rows would gather
    stop_after(files, job, archive, output)
    cut(output, rows), cut(tmp_path / ".rows.csv.resume", notes)
    assert len(stop_after(None, job, archive, output)) == 11
    assert rows_of(output) == unbroken[1]


def test_a_changed_file_or_setting_is_never_answered_from_the_journal(archive, model_path, tmp_path):
    root, output = shutil.copytree(archive, tmp_path / "copy"), tmp_path / "rows.jsonl"
    job = Job(ModelFolder.open(model_path))
    stop_after(3, job, root, output)
    Image.fromarray(scan("four", 9)).save(root / "study 0" / "b.png")
    outcomes = stop_after(4, job, root, output)
    assert ([o.resumed for o in outcomes], outcomes[2].result.best_view) == ([True, True, False, False], "four")
    with pytest.raises(UsageError, match="--restart"):
        stop_after(1, Job(job.model, crop=[0, 0, 100, 100]), root, output)
    stop_after(None, job, root, output)
    stop_after(None, job, root, fresh := tmp_path / "fresh.jsonl")
    assert sorted(map(str, rows_of(output))) == sorted(map(str, rows_of(fresh)))


def test_an_output_that_was_written_over_is_not_added_to(archive, model_path, unbroken, tmp_path):
    job, output = Job(ModelFolder.open(model_path)), tmp_path / "rows.csv"
    stop_after(4, job, archive, output)
    output.write_text("something else\n" * 10_000)
    assert not any(outcome.resumed for outcome in stop_after(None, job, archive, output))
    assert rows_of(output) == unbroken[1]


def test_inputs_that_overlap_count_once(archive):
    assert list_files([archive, archive / "study 0"])[0] == list_files([archive])[0]


HEAD = """
import ray, sys
small = {"num_cpus": 2, "num_gpus": 0, "include_dashboard": False, "object_store_memory": 2**27}
print(ray.init("local", **small).address_info["address"], flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two workers' worth of cores, on the loopback interface."""
    pytest.importorskip("ray")
    # Without this file, a head asks cloud metadata addresses where it runs, even with usage statistics off.
    ((home := tmp_path_factory.mktemp("home")) / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv(
            "RAY_AUTH_MODE", "token"
        )  # the head leaves a token in that home folder, where the command finds it
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps Ray to loopback on any system
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", HEAD], **pipes) as head:
            yield head.stdout.readline().strip()


def test_two_ray_workers_give_the_rows_of_one_process(archive, model_path, unbroken, cluster, tmp_path):
    output = tmp_path / "rows.csv"
    done = cli("run", archive, "--model", model_path, "--json", "--output", output, "--ray", cluster, status=1)
    assert "over 2 workers" in done.stderr
    assert (done.stdout, rows_of(output)) == unbroken


def test_two_ray_workers_score_films_as_one_process(xray_path, cluster, tmp_path):
    write_films(tmp_path / "films", "fluid", range(40))
    line = ["run", "--images", "films", "--model", xray_path, "--json"]
    assert cli(*line, "--ray", cluster, cwd=tmp_path).stdout == cli(*line, cwd=tmp_path).stdout


def test_ray_is_never_made_to_start_a_head(archive, model_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)  # so that none can start if the guard fails
    monkeypatch.setenv("RAY_ADDRESS", "local")
    for address in ("local", "auto"):
        with pytest.raises(UsageError, match="a cluster that is running"):
            next(run_archive(Job(ModelFolder.open(model_path)), list_files([archive])[0], ray_address=address))


def test_with_no_ray_the_extra_is_named(archive):
    done = without(["ray"], "run", archive, "--ray", "auto")
    assert (done.returncode, "pip install '.[ray]'" in done.stderr) == (2, True)


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
@pytest.mark.parametrize("name", ["demo", "run", "enroll", "calibrate", "bench", "control"])
def test_no_network(name, archive, support, model_path, xray_base, tmp_path):
    (site := tmp_path / "site" / "four").mkdir(parents=True)
    Image.fromarray(scan()).save(site / "a.png")
    line = {
        "demo": command("demo"),
        "run": command("run", archive / "study 2", "--report", "report.html"),
        "enroll": command("enroll", "--support", support, "--model", xray_base, "--out", "model"),
        "calibrate": command("calibrate", "--data", site.parent, "--model", model_path, "--out", "model"),
        "bench": command("bench", "--frames", 2),
        "control": [
            sys.executable,
            "-c",
            "import socket; s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(s.getsockname())",
        ],
    }[name]
    environment = {key: value for key, value in os.environ.items() if key not in ("CI", "ORT_DISABLE_TELEMETRY")}
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=%network", "-o", "trace"]
    subprocess.run([*trace, *line], cwd=tmp_path, env=environment, check=True, capture_output=True)
    assert bool(re.search("(connect|send).*AF_INET", Path(tmp_path, "trace").read_text())) == (name == "control")
