"""Runs, analyses, reports and studies that lie inside the data folder."""

from pathlib import Path

import pytest

from cl_lightning import TaskStreamDataModule
from cl_lightning.data.streams.building import list_source
from tests.helpers import checkpoint, results
from tests.photo_helpers import extend, fit, scores, write_photo, write_photos


@pytest.mark.draws
def test_our_own_output_is_never_data(cli, vit, monkeypatch):
    monkeypatch.chdir(write_photos("photos"))
    cli(*fit(vit, ".", to="runs/first")).ok()
    cli("analyse", "--ckpt_path=runs/first", "--out=analysis").ok()
    cli("report", "runs/first", "--out=cat").ok()
    assert Path("runs/first/accuracy_matrix.png").stat().st_size > 0

    assert "finished already" in cli(*fit(vit, ".", to="runs/first")).ok().err
    assert scores(cli("test", "--ckpt_path=runs/first", "--data.root=."))["task-1"][0] == 4
    assert len(cli("predict", "--ckpt_path=runs/first", ".").ok().out.splitlines()) == 1 + 20
    write_photo("dog/new.png")
    cli(*extend(".", old="runs/first", new="runs/second")).ok()
    assert results("runs/second")["provenance"]["class_order"] == ["cat", "dog"]
    assert checkpoint("runs/second")["state_dict"]["classifier.counts"].tolist() == [8, 9]


def test_a_study_and_a_run_that_has_only_begun_are_no_classes():
    write_photos("photos")
    write_photo("photos/out/partial/curves-mine.png")
    Path("photos/runs/killed").mkdir(parents=True)
    for name in (
        "out/.study",
        "out/partial/table.csv",
        "out/partial/table.tex",
        "runs/killed/.lock",
    ):
        Path("photos", name).touch()
    assert list_source(TaskStreamDataModule(root="photos").settings).classes == ["cat", "dog"]


def test_photos_that_are_named_like_our_plots_are_data():
    write_photo("photos/runs/accuracy_matrix.png")
    write_photo("photos/analysis/calibration.png")
    assert len(list_source(TaskStreamDataModule(root="photos").settings).train) == 2


def test_a_class_folder_cannot_be_the_run_folder(cli, vit):
    cli(*fit(vit, write_photos("photos"), to="photos/cat")).refused("holds images", "cat/0.png")
