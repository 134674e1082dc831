"""Each study of docs/papers.md gives the table that the page describes.

One cell of each really runs. For the whole table, that run then stands in for all the others.
"""

import re
from pathlib import Path

import pytest
import timm
import torch

from cl_lightning.backbone.loading.names import load_backbone
from cl_lightning.cli.main import main
from cl_lightning.config.files import bundled_studies
from cl_lightning.contract.tiny import write_colours
from cl_lightning.reporting.groups import Group
from cl_lightning.reporting.runs import find_runs
from cl_lightning.reporting.study import CellResult, StudyReport
from cl_lightning.studies import executors
from cl_lightning.studies.spec import read_study
from tests.helpers import ROOT, checkpoint

PAGE = (ROOT / "docs/papers.md").read_text()
ROWS = dict(re.findall(r"(?m)^\|.*\| `studies/(\w+)` \| (.*?) \|", PAGE))
MEAT_SETS = ["cub", "cars", "aircraft", "wikiart", "sketches", "cifar100"]

CLASSES = ["--data.source=folder", "--data.root={colours}", "--data.num_tasks=2"]
SETS = ["--data.root={sets}"]
HIDE = [*CLASSES, "--model.callbacks={{tii: {{epochs: 1, image_epochs: 0}}, tap: {{epochs: 1}}}}"]
ADAPROMPT = [*CLASSES, "--model.warmup_epochs=1", "--data.shuffle_tasks=false"]
#: The cell that runs, the flags that give it stand-in data, and the table's data sets and columns.
CASES = {
    "evoprompt": (["CODA-P-S", "cifar/20"], CLASSES, 8, 16),
    "evoprompt_online": (["L2P", "imagenet_r"], CLASSES, 3, 6),
    "evoprompt_analyses": (["Random initialisation"], CLASSES, 0, 3),
    "hide_prompt": (["DualPrompt", "cifar"], CLASSES, 2, 6),
    "hide_prompt_backbones": (["S-Prompt++", "cifar/MoCo-1K"], CLASSES, 8, 24),
    "hide_prompt_ablation": (["Naive", "imagenet_r/DINO-1K"], CLASSES, 0, 10),
    "hide_prompt_further": (["CODA-Prompt", "cub/iBOT-21K"], CLASSES, 4, 8),
    "hide_prompt_modules": (["FiLM"], HIDE, 0, 3),
    "adapromptcl": (["AdaPromptCL", "cifar"], ADAPROMPT, 5, 15),
    "adapromptcl_mixed": (["No Refine", "vtab_rec10"], ADAPROMPT, 8, 24),
    "adapromptcl_ablation": (["Avg Merge", "imagenet_r"], ADAPROMPT, 4, 20),
    "meat": (["Classifier", "order 4"], SETS, 0, 7),
    "meat_larger": (["Classifier", "DeiT-S", "order 1"], SETS, 2, 14),
    "meat_places365": (["Piggyback"], SETS, 0, 1),
    "meat_larger_places365": (["LwF", "T2T-ViT-12"], SETS, 0, 2),
    "meat_starts": (["Classifier", "random/DeiT-Ti"], SETS, 5, 30),
    "meat_sensitivity": (["lambda 0.7", "DeiT-Ti"], SETS, 2, 4),
}


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    for index, name in enumerate([*MEAT_SETS, "places365"]):
        write_colours(root / name, [2 * index, 2 * index + 1], train_images=1)
    return root


@pytest.fixture
def in_this_process(monkeypatch):
    """Let a study call `fit`, which is several times as quick as even a fork. Render no plot."""

    def launch_each(launches, jobs):
        for index, launch in enumerate(launches):
            yield index, main(["fit", *launch.arguments])

    monkeypatch.setattr(executors, "_locally", launch_each)
    for kind in ("png", "pdf"):
        monkeypatch.setattr(f"cl_lightning.reporting.study.{kind}", lambda figure: b"")


def test_the_page_names_every_study_of_the_four_papers():
    papers = "studies/(evoprompt|hide_prompt|adapromptcl|meat)"
    shipped = {name for name in bundled_studies() if re.match(papers, name)}
    assert set(re.findall(r"`(studies/\w+)`", PAGE)) == shipped
    assert ROWS.keys() == CASES.keys()


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_study_gives_its_rows_and_columns(name, cli, vit, colours, sets, in_this_process):
    cell, data, groups, columns = CASES[name]
    study = read_study(f"studies/{name}")
    seed = study.experiments[cell[0]].seeds[0]
    flags = [flag.format(colours=colours, sets=sets) for flag in data]
    flags += [f"--model.backbone={vit}", "--model.epochs=1", "--data.image_size=16"]
    flags += ["--data.num_workers=0", "--trainer.logger=false", "--trainer.novelty=false"]
    only = ["--only", *cell, f"seed{seed}"]
    done = cli("study", f"--config=studies/{name}", "--out=out", *flags, *only).ok()
    assert f"| {cell[0]} |" in Path("out/table.md").read_text()
    # The stand-in data has no ImageNet, and everything else must be there.
    assert set(re.findall(r"No run has .*?'(.*?)'", done.err)) <= {"accuracy/imagenet"}
    for plot in study.layout.plots:
        assert list(Path("out").glob(f"plot-{plot.replace('/', '_')}*.pdf"))

    [run] = find_runs([Path("out")])
    cells = [CellResult(row, column, 1, Group([run]), {}, {}, []) for row, column in study.places]
    table = StudyReport(name, cells, study.layout).table()
    shown = [row for mark, rows in table.sections if mark != "†" for row in rows]
    assert ", ".join(row.label for row in shown) == ROWS[name]
    assert len(table.spans) == groups
    assert {len(row.entries) for row in table.rows} == {columns} == {len(table.header) - 1}


@pytest.mark.slow
def test_the_fair_study_gives_every_row_one_budget(cli, vit, colours, in_this_process):
    flags = [f"--model.backbone={vit}", f"--data.root={colours}", "--data.num_tasks=2"]
    study = ["study", "--config=studies/small_fair", "--out=out", *flags, "--data.image_size=16"]
    assert "54 runs" in cli(*study, "--dry_run").ok().out
    done = cli(*study, "--only", "Class means").ok()
    [row] = [line for line in done.out.splitlines() if line.startswith("| Class means |")]
    assert row.count("–") == 1 and "warning: The runs differ" not in done.err
    orders = {tuple(run.results["provenance"]["class_order"]) for run in find_runs([Path("out")])}
    assert len(orders) == 3


@pytest.mark.slow
def test_a_fine_tuned_run_is_a_backbone(cli, sets):
    flags = ["--config=meat/finetuning", "--config=data/places365", f"--data.root={sets}"]
    flags += ["--data.task_order=[places365]", "--model.backbone=test_vit:random"]
    flags += ["--data.image_size=160", "--model.epochs=1", "--data.num_workers=0"]
    cli("fit", *flags, "--trainer.logger=false", "--trainer.default_root_dir=run").ok()
    tuned = checkpoint()["state_dict"]
    loaded = load_backbone("test_vit:run/last.ckpt").vit.state_dict()
    assert len(loaded) == len(timm.create_model("test_vit", num_classes=0).state_dict())
    for name, tensor in loaded.items():
        assert torch.equal(tensor, tuned[f"backbone.vit.{name}"])
