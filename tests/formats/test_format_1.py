"""Runs that the first release stored. Every later one must open them, predict and go on.

`format-1` is never made anew. For each headline method it holds a run of three tasks that was
stopped inside the third, its checkpoint after the second, and what that release predicted from
the checkpoint and scored in the end. `vit` is their random backbone, of width 16 and depth 2.
"""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest

from tests.formats.inputs import write_images
from tests.helpers import checkpoint, results

STORED = Path(__file__).with_name("format-1")
PLACES = [f"--model.backbone={STORED / 'vit'}"]


@pytest.fixture(params=["evoprompt", "hide_prompt", "adapromptcl", "meat"])
def expected(request):
    shutil.copytree(STORED / request.param, "run")
    assert checkpoint()["format_version"] == results()["format_version"] == 1
    return json.loads(Path("run/expected.json").read_text())


def test_it_predicts_as_it_did(cli, expected):
    write_images("images", range(4))
    flags = ["--ckpt_path=run/task-002.ckpt", *PLACES, *expected["flags"]]
    rows = list(csv.DictReader(io.StringIO(cli("predict", *flags, "images/test").ok().out)))
    assert [x["label"] for x in rows] == expected["labels"]
    assert [float(x["confidence"]) for x in rows] == pytest.approx(
        expected["confidences"], abs=2e-4
    )


def test_it_resumes_inside_a_stage_from_its_own_config(cli, expected):
    assert checkpoint()["training_state"]["optimizer"]
    before, root = results()["accuracy_matrix"], write_images("images", range(6))
    flags = [*PLACES, f"--data.root={root}", "--trainer.default_root_dir=run"]
    assert "Resuming" in cli("fit", "--config=run/config.yaml", *flags).ok().err
    *earlier, last = results()["accuracy_matrix"]
    assert [row[:2] for row in earlier] == before
    assert last == pytest.approx(expected["last_row"], abs=17)  # Rounding may turn one image.


def test_it_is_extended_and_reported(cli, expected):
    flags = [*PLACES, f"--data.root={write_images('new', [4, 5])}", "--trainer.logger=false"]
    cli("extend", "--ckpt_path=run/task-002.ckpt", *flags, "--trainer.default_root_dir=next").ok()
    assert results("next")["accuracy_matrix"][2][2] == pytest.approx(
        expected["last_row"][2], abs=17
    )
    table = cli("report", "run").ok().out
    assert f"(unfinished, 2 task(s) done) | 1 | {results()['final_average_accuracy']:.2f}" in table
