"""A study's table is replaced only by one that has all of its figures."""

import shutil
from pathlib import Path

from tests.custom import fault

ROWS = {"means": ["tiny.yaml", "NME"], "probe": ["tiny.yaml", {"model.epochs": 1}]}


def table_files():
    return {x.name: x.read_bytes() for x in Path("out").glob("*.*") if not x.name.startswith(".")}


def test_only_chooses_what_runs_and_the_table_keeps_the_other_rows(cli, write_study, started):
    study = write_study(experiments=ROWS)
    assert "probe" not in cli(*study, "--only", "means").ok().out
    both = cli(*study, "--only", "probe").ok().out
    assert "| means |" in both and "| probe |" in both
    assert cli(*study, "--only", "means").ok().out == both
    assert Path("out/table.md").read_text().startswith(both)
    assert len(started) == 2

    # Under another setting, the row that is not run again has no figure for the table.
    before = table_files()
    done = cli(*study, "--only", "means", "--data.num_tasks=2", "--overwrite").ok()
    assert table_files() == before
    assert "probe" in done.err and "out/partial" in done.err
    assert Path("out/partial/table.md").read_text().startswith(done.out)
    cli(*study, "--data.num_tasks=2", "--overwrite").ok()
    assert table_files() != before and not Path("out/partial").exists()

    # A row that the file no longer names is meant to go.
    cli(*write_study(experiments={"means": ROWS["means"]}), "--data.num_tasks=2").ok()
    assert "probe" not in Path("out/table.md").read_text()


def test_a_failed_run_does_not_take_the_place_of_an_earlier_figure(cli, write_study, started):
    study = write_study(experiments={"=probe": ROWS["probe"]})
    cli(*study).ok()
    before = table_files()
    [run] = Path("out/runs").glob("*seed1")
    shutil.rmtree(run)
    done = cli(*study, fault(1, "nan"))
    assert done.status == 1 and "failed" in done.out
    assert table_files() == before
