"""Whole studies."""

import csv
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean, stdev

import pytest

from cl_lightning.contract.tiny import write_colours
from tests.helpers import ROOT, command, finish, results, start
from tests.own_method import write_own_method

RATES = [1e-5, 0.05]


@pytest.fixture(autouse=True)
def own_modules_from_this_folder():
    """A study in this process would else find an earlier test's files under these names."""
    for name in ("my_probe", "my_scale"):
        sys.modules.pop(name, None)


def table(out="out"):
    with Path(out, "table.csv").open(newline="", encoding="utf-8") as file:
        return {(row["experiment"], row["data"]): row for row in csv.DictReader(file)}


@pytest.mark.slow
def test_the_search_chooses_on_validation_images_and_a_repeat_starts_nothing(
    cli, write_study, started
):
    study = write_study(
        experiments={"probe": "tiny.yaml", "means": {"config": ["tiny.yaml", "NME"], "seeds": [1]}},
        set={"model.epochs": 4, "data.num_tasks": 1},
        search={"model.lr": RATES},
        seeds=[1, 2],
        published={"A paper": {"theirs": 99.5}},
    )
    done = cli(*study).ok()
    trials = [results(f"out/runs/search/probe-lr={x}-seed1") for x in RATES]
    assert [x["evaluation_split"] for x in trials] == ["validation"] * 2
    assert trials[0]["final_average_accuracy"] < trials[1]["final_average_accuracy"]
    finals = [results(f"out/runs/probe-lr=0.05-seed{x}")["final_average_accuracy"] for x in (1, 2)]
    row = table()["probe", ""]
    assert (row["seeds"], row["model.lr"], row["evaluation_split"]) == ("2", "0.05", "test")
    figures = [float(row[f"final_average_accuracy_{x}"]) for x in ("mean", "std")]
    assert figures == pytest.approx([fmean(finals), stdev(finals)])
    assert table()["means", ""]["model.lr"] == ""
    assert "| means | **100.00** |" in done.out and "| theirs † | 99.50 |" in done.out
    assert Path("out/curves.pdf").read_bytes().startswith(b"%PDF")
    assert Path("out/curves.png").read_bytes().startswith(b"\x89PNG")
    assert [x["WANDB_JOB_TYPE"] for x in started] == ["search"] * 2 + ["final"] * 3
    assert {x["WANDB_RUN_GROUP"] for x in started} == {"study"}

    started.clear()
    assert cli(*study).ok().out == done.out
    assert "of which 0 are still to do" in cli(*study, "--dry_run").ok().out
    assert not started
    assert "| probe | 2 |" in cli("report", "out").ok().out


def test_a_failed_run_is_reported_and_the_others_go_on(cli, write_study, started):
    nan = {"class_path": "tests.custom.Fault", "init_args": {"step": 1, "action": "nan"}}
    diverges = {"config": "tiny.yaml", "trainer.callbacks": [nan]}
    study = write_study(
        experiments={"bad": diverges, "good": ["tiny.yaml", "NME"]},
        metrics=["last_accuracy", "accuracy/task1"],
    )
    done = cli(*study, "--config=overlays/validation")
    assert done.status == 1
    assert "bad-seed1 has failed" in done.err and "learning rate" in done.err
    assert "| bad | failed |" in done.out
    assert "Did you mean 'accuracy/task-1'" in done.err
    assert [row["seeds"] for row in table().values()] == ["0", "1"]
    for name in ("table.csv", "table.md", "table.tex", "index.html"):
        assert "validation" in Path("out", name).read_text()


@pytest.mark.slow
def test_no_run_outlives_its_settings_code_or_images(
    cli, write_study, started, colours, monkeypatch
):
    write_own_method()
    monkeypatch.syspath_prepend(".")
    shutil.copytree(colours, "images")
    experiments = {"mine": ["tiny.yaml", "my_probe.Mine"], "means": ["tiny.yaml", "NME"]}
    study = [*write_study(experiments=experiments), "--import=my_probe", "--data.root=images"]
    cli(*study).ok()
    write_own_method(scale=2.0)
    assert "my_scale was edited" in cli(*study).err
    started.clear()
    cli(*study, "--overwrite").ok()
    assert ["--overwrite" in x["flags"] for x in started] == [True]
    assert "other settings" in cli(*study, "--data.num_tasks=2", "--only", "means").err
    Path("images/train/class00/0.png").unlink()
    assert "other images" in cli(*study, "--only", "means").err
    shutil.rmtree("images")
    cli(*study).ok()


@pytest.mark.slow
def test_an_own_method_and_two_baselines_on_two_data_sets(
    cli, write_study, started, colours, monkeypatch
):
    write_own_method()
    monkeypatch.syspath_prepend(".")
    roots = [shutil.copytree(colours, "a"), write_colours(Path("b"), range(4))]
    study = write_study(
        experiments={
            "mine & co": ["tiny.yaml", "my_probe.Mine"],
            "L2P": ["tiny.yaml", "L2P"],
            "NME": ["tiny.yaml", "NME"],
        },
        data={"a_1": {"data.root": "a"}, "<b>": {"data.root": "b"}},
        set={"model.epochs": 1, "data.num_tasks": 2},
        search={"model.lr": RATES},
        seeds=[1, 2, 3],
        metrics=["last_accuracy", "average_incremental_accuracy"],
        executor={"kind": "local", "jobs": 2},
    )
    # Until the search has chosen, each test image is a file that would fail its run if opened.
    images = {x: x.read_bytes() for root in roots for x in Path(root).glob("test/*/*")}
    for file, content in images.items():
        file.write_bytes(bytes(len(content)))
    done = cli(*study, "--import=my_probe")
    assert "8/8 search/" in done.err and "search/" not in done.err.partition("18 of 18")[2]
    assert done.err.count("is done") == 8
    for file, content in images.items():
        file.write_bytes(content)
    started.clear()
    cli(*study, "--import=my_probe").ok()
    assert len(started) == 18
    assert len(table()) == 6 and {row["seeds"] for row in table().values()} == {"3"}
    assert "<b>" not in Path("out/index.html").read_text()
    assert len(list(Path("out").glob("curves-*.pdf"))) == 2
    if shutil.which("pdflatex"):
        text = r"\documentclass{article}\begin{document}\input{out/table}\end{document}"
        Path("paper.tex").write_text(text)
        subprocess.run(
            ["pdflatex", "-halt-on-error", "paper"], check=True, stdin=subprocess.DEVNULL
        )


def timeless(out):
    """Return the table without the columns that depend on the machine."""
    rows = {}
    for key, row in table(out).items():
        rows[key] = {x: y for x, y in row.items() if "minutes" not in x and "peak_memory" not in x}
    return rows


@pytest.mark.slow
def test_a_study_in_real_processes_stops_on_a_signal_and_goes_on(write_study):
    study = write_study(experiments=["tiny.yaml"], set={"model.epochs": 20})
    process = start(*study)
    while not Path("out/runs/tiny-seed1/task-001.ckpt").exists() and process.poll() is None:
        time.sleep(0.05)
    process.terminate()
    assert finish(process).status == 143
    command(*study).ok()
    assert "Resuming" in Path("out/runs/tiny-seed1.log").read_text()
    assert table()["tiny", ""]["seeds"] == "1"


@pytest.mark.faults
def test_killed_at_random_a_study_ends_with_the_same_table_and_repeats_no_run(write_study):
    settings = {"set": {"model.epochs": 6}, "search": {"model.lr": RATES}, "seeds": [1, 2, 3]}
    study = write_study(experiments=["tiny.yaml"], executor={"jobs": 2}, **settings)
    command(*study, "--out=unbroken").ok()
    draw, finished, kills = random.Random(0), {}, 0

    def tasks_done():
        return len(list(Path("out").rglob("task-*.ckpt")))

    while True:
        target = tasks_done() + draw.randint(2, 4)
        process = start(*study, start_new_session=True)
        while tasks_done() < target and process.poll() is None:
            time.sleep(0.05)
        time.sleep(draw.uniform(0, 0.3))
        if process.poll() is not None:
            break
        # Every other time the runs live on, as they do when only the study is killed.
        kills += 1
        (os.kill if kills % 2 else os.killpg)(process.pid, signal.SIGKILL)
        finish(process)
        for file in Path("out").rglob("task-003.ckpt"):
            if (file.parent / "results.json").exists() and results(file.parent)["finished"]:
                finished.setdefault(file, file.stat().st_mtime_ns)
    finish(process).ok()
    assert kills > 1 and finished
    assert timeless("out") == timeless("unbroken")
    assert finished == {file: file.stat().st_mtime_ns for file in finished}
    assert all(x.read_text().count("Run folder:") <= 1 for x in Path("out").rglob("*seed?.log"))


@pytest.mark.slow
@pytest.mark.parametrize("study", ["small_classes", "small_tasks", "ranpac_frozen"])
def test_the_manuals_table_is_that_of_its_study(cli, study):
    name = study.removeprefix("small_")
    out = shutil.copytree(ROOT / "docs/results" / name, "out")
    Path(out, "table.md").unlink()
    flags = ["--trainer.frozen_precision=int8"] if study == "ranpac_frozen" else []
    cli("study", f"--config=studies/{study}", f"--out={out}", *flags).ok()
    assert (
        Path(out, "table.md").read_text() == (ROOT / "docs/results" / name / "table.md").read_text()
    )
