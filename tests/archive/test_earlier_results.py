"""No run destroys results that it has not replaced, and an output has one writer."""

import os
import random
import shutil
from contextlib import closing, nullcontext
from itertools import islice
from pathlib import Path

import pytest
from PIL import Image

from edge_infer import open_video, run_files
from edge_infer.archive import Job, list_files, run_archive
from edge_infer.errors import InputError, UsageError
from edge_infer.model_folder import ModelFolder
from edge_infer.outputs.overlay import OverlayWriter
from edge_infer.outputs.rows import RowWriter
from edge_infer.progress import Progress
from edge_infer.sources import files as source_files
from tests.support.films import write_films
from tests.support.kills import killed_at, rows_of
from tests.support.scans import cli, cut, scan, scans, write_video

OPTIONS = {"backend": "onnxruntime", "threads": 1}
ALL_OUTPUTS = {"output": "out/rows.csv", "report": "out/report.html", "overlay": "out/overlay.mp4"}


@pytest.fixture(autouse=True)
def share(tmp_path, monkeypatch):
    """Two studies, each of a clip of 3 frames and two stills."""
    monkeypatch.chdir(tmp_path)
    for number, study in enumerate("ab"):
        (folder := Path("in", study)).mkdir(parents=True)
        write_video(folder / "0.avi", scans("four", 3, number))
        for seed in (1, 2):
            Image.fromarray(scan("two", 2 * number + seed)).save(folder / f"{seed}.png")


@pytest.fixture
def run(model_path):
    return lambda inputs="in", **options: run_files(inputs, model_path, **OPTIONS, **options)


class StopAfter(Progress):
    def __init__(self, count):
        self.count = count

    def track(self, items, title, total):
        return islice(items, self.count)


def contents(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def unmount(folder):
    Path(folder).rename("away")
    Path(folder).mkdir()


def mount(folder):
    Path(folder).rmdir()
    Path("away").rename(folder)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("stop", [4, None])
@pytest.mark.parametrize("name", ["out/rows.csv", "out/rows.jsonl"])
def test_with_the_share_away_nothing_changes(run, name, stop, restart):
    outputs = ALL_OUTPUTS | {"output": name}
    run(**outputs, progress=StopAfter(stop))
    before = contents()
    unmount("in")
    with pytest.raises(UsageError, match=r"such as .*0\.avi"):
        run(**outputs, restart=restart)
    assert contents() == before
    mount("in")
    assert sum(outcome.resumed for outcome in run(**outputs)) == (stop or 0)
    assert len(rows_of(name)) == 10


def test_films_are_kept_as_clips_are(xray_path):
    write_films(Path("films"), "fluid", range(5))
    run_files("films", xray_path, output="out/rows.csv", progress=StopAfter(3))
    before = contents()
    unmount("films")
    with pytest.raises(UsageError, match="holds 3 files of a stopped run, and none is there now"):
        run_files("films", xray_path, output="out/rows.csv")
    assert contents() == before


def test_with_part_of_the_share_away_the_rest_goes_on(run):
    run(output="unbroken.csv")
    run(output="out/rows.csv", progress=StopAfter(4))
    unmount("in/a")
    outcomes = run(output="out/rows.csv")
    assert [bool(outcome.failure) for outcome in outcomes] == [True] * 3 + [False] * 3
    mount("in/a")
    assert [(outcome.resumed, outcome.failure) for outcome in run(output="out/rows.csv")] == [(True, None)] * 6
    assert (rows_of("out/rows.csv"), list(contents())) == (rows_of("unbroken.csv"), ["rows.csv"])


@pytest.mark.parametrize("option", ["output", "report"])
@pytest.mark.parametrize("inputs", ["in", ["in/a", "in/b"], ["in/a/1.png", "in/b/1.png"]])
def test_a_finished_output_is_not_replaced_by_part_of_itself(run, option, inputs):
    outputs = {option: ALL_OUTPUTS[option]}
    run(inputs, **outputs)
    before = Path(outputs[option]).read_bytes()
    unmount("in/a")
    with pytest.raises(UsageError, match="is left as it was"):
        run(inputs, **outputs)
    assert Path(outputs[option]).read_bytes() == before
    run(inputs, **outputs, restart=True)
    assert Path(outputs[option]).read_bytes() != before
    assert len(contents()) == 1


@pytest.mark.parametrize("option", ALL_OUTPUTS)
@pytest.mark.parametrize(("start", "inputs"), [(".", "in"), ("in", "."), ("out", "../in")])
def test_a_rerun_from_another_folder_misses_what_is_gone(run, monkeypatch, tmp_path, option, start, inputs):
    output = tmp_path / ALL_OUTPUTS[option]
    output.parent.mkdir()
    monkeypatch.chdir(start)
    run(inputs, **{option: output})
    before = output.read_bytes()
    shutil.rmtree(tmp_path / "in/a")
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(UsageError, match="is left as it was"):
        run(tmp_path / "in", **{option: output})
    assert output.read_bytes() == before


def test_a_link_to_the_inputs_misses_what_is_gone(run):
    run(output="rows.csv")
    Path("link").symlink_to("in")
    unmount("in/a")
    with pytest.raises(UsageError, match="is left as it was"):
        run("link", output="rows.csv")


def test_another_folder_of_the_same_name_is_other_inputs(run):
    run(output="rows.csv")
    shutil.copytree("in/b", "other/in/b")
    run("other/in", output="rows.csv")
    assert len(rows_of("rows.csv")) == 5


@pytest.mark.parametrize("name", ["overlay.mp4", "overlay.mkv", "overlay.mov"])
def test_an_overlay_is_not_replaced_by_part_of_itself(run, name):
    run(overlay=name)
    before = Path(name).read_bytes()
    assert b"0.avi" not in before
    unmount("in/a")
    with pytest.raises(UsageError, match="is left as it was"):
        run(overlay=name)
    assert Path(name).read_bytes() == before
    run("in/b", overlay=name)
    assert Path(name).read_bytes() != before


def test_a_file_that_was_never_shown_does_not_hold_an_overlay_back(run):
    Path("in/b/link.mp4").symlink_to("nowhere")
    Path("in/b/empty.mp4").touch()
    run("in/b", overlay="overlay.mp4")
    frames = len(list(open_video("overlay.mp4")))
    shutil.copy("in/a/1.png", "in/b/3.png")
    run("in/b", overlay="overlay.mp4")
    assert len(list(open_video("overlay.mp4"))) > frames
    Path("in/b/link.mp4").unlink()
    Path("in/b/empty.mp4").unlink()
    run("in/b", overlay="overlay.mp4")


@pytest.mark.parametrize("option", ALL_OUTPUTS)
def test_a_clip_is_not_replaced_by_part_of_itself(run, option):
    output = Path(ALL_OUTPUTS[option])
    clip = write_video(Path("clip.avi"), scans(count=8))
    run(clip, **{option: output})
    before = output.read_bytes()
    os.utime(cut(clip), (0, 0))  # so that it does not count as a new file
    with nullcontext() if option == "overlay" else pytest.raises(UsageError, match=r"such as clip\.avi"):
        run(clip, **{option: output})
    assert output.read_bytes() == before
    run(clip, **{option: output}, restart=True)
    short = output.stat().st_ino
    [outcome] = run(clip, **{option: output})
    assert 0 < outcome.frames < 8
    assert output.stat().st_ino != short, "a clip that breaks off where it did before holds nothing back"


@pytest.mark.parametrize("start", [".", "out"])
def test_a_stopped_run_goes_on_under_another_spelling(run, monkeypatch, tmp_path, start):
    output = tmp_path / "out/rows.csv"
    run(output=output, progress=StopAfter(4))
    first = output.read_bytes()
    monkeypatch.chdir(start)
    assert [outcome.resumed for outcome in run(tmp_path / "in", output=output)] == [True] * 4 + [False] * 2
    assert output.read_bytes().startswith(first)
    assert (len(rows_of(output)), list(contents(output.parent))) == (10, ["rows.csv"])


def test_a_mistyped_input_leaves_every_output(run):
    run(**ALL_OUTPUTS)
    before = contents()
    assert run("typo", **ALL_OUTPUTS)[0].failure.cause == "does not exist"
    assert contents() == before
    run(["in/a/1.png", "typo"], overlay="out/overlay.mp4")
    assert contents() == before


def test_finished_outputs_stay_until_the_next_run_ends(run):
    run(**ALL_OUTPUTS)
    Path("out/rows.csv").chmod(0o600)
    before = contents()
    run("in/b", **ALL_OUTPUTS, progress=StopAfter(2))
    assert contents().items() >= before.items()
    assert [outcome.resumed for outcome in run("in/b", **ALL_OUTPUTS)] == [True, True, False]
    assert [row["source"] for row in rows_of("out/rows.csv")] == ["in/b/0.avi"] * 3 + ["in/b/1.png", "in/b/2.png"]
    assert contents().keys() == before.keys()
    assert not contents().items() & before.items()
    assert Path("out/rows.csv").stat().st_mode & 0o777 == 0o600


def test_a_stopped_run_is_not_replaced_by_one_on_other_inputs(run):
    run(output="out/rows.csv", progress=StopAfter(4))
    before = contents()
    with pytest.raises(UsageError, match=r"with other inputs, such as in/a/0\.avi"):
        run("in/b", output="out/rows.csv")
    assert contents() == before


def test_an_overlay_on_a_resume_keeps_the_rows_and_shows_every_file(run):
    run(overlay="unbroken.mp4")
    run(output="out/rows.csv", progress=StopAfter(4))
    first = Path("out/rows.csv").read_bytes()
    run(**ALL_OUTPUTS)
    assert Path("out/rows.csv").read_bytes().startswith(first), "the same latencies, so not written again"
    assert len(rows_of("out/rows.csv")) == 10
    times = [[frame.time_s for frame in open_video(name)] for name in ("out/overlay.mp4", "unbroken.mp4")]
    assert times[0] == times[1]


@pytest.mark.parametrize("fault", ["cannot be opened", "breaks off"])
def test_an_error_that_has_passed_is_not_kept(run, monkeypatch, fault):
    run(output="unbroken.csv")
    sound_open = source_files._open

    def failing_open(path):
        clip = sound_open(path)
        if path == Path("in/a/0.avi"):
            frames = list(islice(clip, 2 * (fault == "breaks off")))

            def decode(_):
                yield from frames
                raise InputError(path, fault)

            clip._decode = decode
        return clip

    with monkeypatch.context() as patch:
        patch.setattr(source_files, "_open", failing_open)
        assert run(output="out/rows.csv", progress=StopAfter(4))[0].failure.cause == fault
    assert [outcome.failure for outcome in run(output="out/rows.csv")] == [None] * 6
    assert rows_of("out/rows.csv") == rows_of("unbroken.csv")


def test_files_that_go_away_during_a_run_are_all_that_the_next_one_reads(run, model_path):
    outcomes = run_archive(Job(ModelFolder.open(model_path)), list_files([Path("in")])[0], Path("out/rows.csv"))
    next(outcomes)
    unmount("in/b")
    assert sum(bool(outcome.failure) for outcome in outcomes) == 3
    mount("in/b")
    assert [outcome.resumed for outcome in run(output="out/rows.csv")] == [True] * 3 + [False] * 3


@pytest.mark.parametrize("option", ALL_OUTPUTS)
def test_a_second_run_on_an_output_is_refused(run, model_path, option):
    Path("link").symlink_to("out")
    other_name = ALL_OUTPUTS[option].replace("out/", "link/")

    class SecondRun(Progress):
        def track(self, items, title, total):
            yield next(items)
            with pytest.raises(UsageError, match="another run is writing it"):
                run(**{option: other_name}, restart=True)
            refused = cli("run", "in", "--model", model_path, f"--{option}", other_name, status=2)
            assert "another run is writing it" in refused.stderr
            yield from items

    run(**ALL_OUTPUTS, progress=SecondRun())
    assert (len(rows_of("out/rows.csv")), len(contents())) == (10, 3)


@pytest.mark.parametrize(("writer", "name"), [(RowWriter, "rows.jsonl"), (OverlayWriter, "overlay.mkv")])
def test_a_second_writer_is_refused_until_the_first_closes(writer, name):
    with closing(writer(name)), pytest.raises(UsageError, match="another run is writing it"):
        writer(name)
    writer(name).close()


def test_a_row_writer_keeps_earlier_results_until_it_has_one(run, model):
    run(output="rows.csv")
    before = Path("rows.csv").read_bytes()
    with closing(RowWriter("rows.csv")) as writer:
        writer.write(InputError("camera", "is unplugged"))
        assert Path("rows.csv").read_bytes() == before
        writer.write(model.predict(scan("two")))
    assert [(row["error"], row["view"]) for row in rows_of("rows.csv")] == [("is unplugged", ""), ("", "two")]


@pytest.mark.parametrize("seed", range(12))
def test_kills_and_restarts_at_random_moments(run, seed):
    chance = random.Random(seed)
    outputs = ALL_OUTPUTS | {"output": chance.choice(["out/rows.csv", "out/rows.jsonl"])}
    Path("in/a/3.png").write_text("no picture")
    run(**outputs)
    unbroken, frames = rows_of(outputs["output"]), len(list(open_video("out/overlay.mp4")))
    finished_before = seed % 2
    if not finished_before:
        shutil.rmtree("out")
    kills = 0
    for _ in range(4):
        if chance.random() < 0.3:
            Path("in/a/1.png").touch()  # so that its rows are cut out, and written again
        kills += killed_at(chance.randrange(45), lambda: run(**outputs))
        if finished_before:
            assert rows_of(outputs["output"]) == unbroken
            assert len(list(open_video("out/overlay.mp4"))) == frames
    run(**outputs)
    assert kills
    assert rows_of(outputs["output"]) == unbroken
    assert len(list(open_video("out/overlay.mp4"))) == frames
    assert Path("out/report.html").read_text().count("<section") == 6
    assert sorted(f"out/{name}" for name in contents()) == sorted(outputs.values())
