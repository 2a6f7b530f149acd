import json
from xml.etree import ElementTree

import pytest

from tests.support.scans import cli


@pytest.fixture(scope="module")
def report():
    small = ["--backbone", "b0", "--size", 64, "--frames", 12]
    return json.loads(cli("bench", *small, "--precision", "fp16", "--batch", 1, 3, "--paced", "--json").stdout)


def test_untrained_backbone_at_several_batch_sizes(report):
    assert (report["backbone"], report["size_px"], report["precision"]) == ("efficientnet_b0", 64, "fp16")
    stages = "decode find preprocess backbone head live file model model paced-30 paced-60"
    assert " ".join(row["stage"] for row in report["timings"]) == stages
    assert [(row["batch"], row["runs"]) for row in report["timings"]] == [(1, 12)] * 8 + [(3, 10)] + [(1, 12)] * 2
    for row in report["timings"]:
        assert 0 < row["p50_ms"] <= row["p95_ms"] <= row["p99_ms"]
        assert (row["backend"], row["missed"] is None) == ("onnxruntime", "paced" not in row["stage"])


def test_starter_as_a_table_and_a_plot(tmp_path):
    done = cli("bench", "--frames", 70, "--plot", tmp_path / "plot.svg")  # more frames than the clip has
    assert all(f"\n{name} on " in done.stdout for name in ("native", "onnxruntime"))
    assert "native" in (tmp_path / "plot.svg").read_text()
    assert "Left out backend tensorrt" in done.stderr


def test_compare_ranks_like_with_like_and_names_stay_text(report, tmp_path):
    faster = [row | {"backend": "tensorrt", "p50_ms": row["p50_ms"] / 4} for row in report["timings"]]
    other = report | {"machine": {"gpus": [{"name": "<script>\x1b[2J"}]}, "timings": faster}
    (tmp_path / "a.json").write_text(json.dumps(report))
    (tmp_path / "b.json").write_text(json.dumps(other), encoding="utf-16")  # as PowerShell redirects
    lines = cli("bench", "--compare", "a.json", "b.json", cwd=tmp_path).stdout.splitlines()
    assert lines[::4] == [f"efficientnet_b0 at 64 px, batch {batch}" for batch in (1, 3)]
    assert (lines[2].split()[0], lines[2][-5:], lines[3][-5:]) == (r"<script>\x1b[2J,", "1.00x", "4.00x")
    plot = ElementTree.parse(tmp_path / "edge-infer-bench.svg").getroot()
    bars = [float(bar.get("width")) for bar in plot.findall("{*}rect")[1:]]
    assert bars[1] == pytest.approx(4 * bars[0], abs=0.5)
    assert r"<script>\x1b[2J, tensorrt, fp16" in plot.itertext()


@pytest.mark.parametrize("content", ["", "[]", '{"timings": [{}]}'])
def test_compare_names_a_file_that_is_no_report(tmp_path, content):
    (tmp_path / "a.json").write_text(content)
    assert "a.json: is not the output of" in cli("bench", "--compare", "a.json", status=1, cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--backbone", "b9"], "expected one of b0"),
        (["--backbone", "b0", "--model", "m"], "not both"),
        (["--batch", 1, 0], "a batch is 0"),
        (["8"], "expected numbers after --batch"),
        (["--size", 100], "--size goes with --backbone"),
        (["--compare", "a.json", "--plot", "a.json"], "ends in .svg"),
    ],
)
def test_wrong_calls(arguments, cause):
    assert cause in cli("bench", *arguments, status=2).stderr
