"""A study keeps a run exactly when `fit` would, and replaces one only because it is stale."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
from PIL import Image

from cl_lightning.studies import executors
from tests.custom import fault
from tests.forking import forked
from tests.formats import inputs
from tests.helpers import ROOT, files_of, results

MEANS = {"means": ["tiny.yaml", "NME"]}
RUN = Path("out/runs/means-seed1")


def replace_weights():
    weights = safetensors.torch.load_file("vit/model.safetensors")
    changed = {name: 0.5 * tensor for name, tensor in weights.items()}
    safetensors.torch.save_file(changed, "vit/new.safetensors")
    Path("vit/new.safetensors").replace("vit/model.safetensors")


def change_pixels():
    file = min(Path("images").glob("train/*/*.bmp"))
    size = file.stat().st_size
    Image.open(file).point(lambda value: 255 - value).save(file)
    assert file.stat().st_size == size


@pytest.fixture
def own_inputs(vit, colours):
    """Copy the weights and the images, the latter into files whose size never changes."""
    shutil.copytree(vit, "vit")
    for file in shutil.copytree(colours, Path("images")).rglob("*.png"):
        Image.open(file).save(file.with_suffix(".bmp"))
        file.unlink()
    return ["--model.backbone=vit", "--data.root=images"]


@pytest.mark.parametrize(
    ("change", "word"), [(replace_weights, "weights"), (change_pixels, "images")]
)
def test_other_weights_or_pixels_make_a_run_stale(
    cli, write_study, started, own_inputs, change, word
):
    study = [*write_study(experiments=MEANS), *own_inputs]
    cli(*study).ok()
    before, table = files_of(RUN), Path("out/table.csv").read_bytes()
    change()
    cli(*study).refused("means-seed1", word, "--overwrite")
    assert (files_of(RUN), Path("out/table.csv").read_bytes()) == (before, table)
    assert "stale  means-seed1" in cli(*study, "--dry_run").ok().out
    cli(*study, "--overwrite").ok()
    assert results(RUN)["provenance"] != json.loads(before["results.json"])["provenance"]
    cli(*study, "--overwrite").ok()
    assert ["--overwrite" in launch["flags"] for launch in started] == [False, True]


def test_a_finished_run_stands_when_its_weights_and_images_are_gone(
    cli, write_study, started, own_inputs
):
    study = [*write_study(experiments=MEANS), *own_inputs]
    table = cli(*study).ok().out
    shutil.rmtree("vit")
    shutil.rmtree("images")
    assert cli(*study, "--overwrite").ok().out == table
    assert len(started) == 1
    cli(*study, "--data.num_tasks=2").refused("data.num_tasks")


@pytest.mark.parametrize(
    "flag", ["--model.backbone=vit_base_patch16_224.dino:absent.pth", "--data.root=absent"]
)
def test_other_inputs_that_cannot_be_found_do_not_count_as_gone(cli, write_study, started, flag):
    study = write_study(experiments=MEANS)
    cli(*study).ok()
    before = files_of(RUN)
    done = cli(*study, flag, "--overwrite").refused("No run was started", "absent")
    assert "are kept" not in done.err
    assert files_of(RUN) == before


def test_a_run_that_outlived_its_study_is_not_taken_for_the_earlier_one(cli, write_study, started):
    study = write_study(experiments=MEANS)
    cli(*study).ok()
    # This is what the process of an edited study goes on to do when the study is killed.
    cli(*started[0]["flags"], "--data.num_tasks=2", "--overwrite").ok()
    cli(*study).refused("means-seed1", "data.num_tasks")
    cli(*study, "--overwrite").ok()
    assert len(results(RUN)["tasks"]) == 3


@pytest.mark.parametrize("other", [["FeCAM"], ["NME", {"data.max_images_per_class": 2}]], ids=str)
def test_copied_results_must_have_the_settings_of_their_row(cli, write_study, started, other):
    cli(*write_study(experiments=MEANS)).ok()
    Path("out/runs/other-seed1").mkdir()
    shutil.copy(RUN / "results.json", "out/runs/other-seed1")
    study = write_study(experiments=MEANS | {"other": ["tiny.yaml", *other]})
    cli(*study).refused("other-seed1", "--overwrite")
    # The same results do stand for a row with their settings.
    cli(*write_study(experiments=MEANS | {"other": ["tiny.yaml", "NME"]})).ok()
    assert len(started) == 1


@pytest.mark.parametrize(
    ("source", "row"),
    [("nme", "fecam"), ("evoprompt", "evoprompt_plus")],
    ids=["method", "settings"],
)
def test_results_that_record_no_settings_stand_only_for_their_own_row(cli, source, row):
    runs = ROOT / "docs/results/classes/runs"
    study = ["study", "--config=studies/small_classes", "--out=out", "--only", row]
    shutil.copytree(runs / f"{source}-seed1", f"out/runs/{row}-seed1")
    cli(*study).refused(f"{row}-seed1", "--overwrite")
    shutil.copytree(runs / f"{row}-seed1", f"out/runs/{row}-seed1", dirs_exist_ok=True)
    figure = results(runs / f"{row}-seed1")["final_average_accuracy"]
    assert f"{figure:.2f}" in cli(*study).ok().out


def test_results_copied_over_those_of_a_run_are_written_again(cli, write_study, started):
    study = write_study(experiments=MEANS | {"other": ["tiny.yaml", "FeCAM"]})
    cli(*study).ok()
    shutil.copy(RUN / "results.json", "out/runs/other-seed1")
    cli(*study).ok()
    assert results("out/runs/other-seed1")["method"] == "cl_lightning.FeCAM"


def test_a_stale_run_and_its_table_stay_if_the_disk_fills_up(cli, write_study, started):
    study = [*write_study(experiments=["tiny.yaml"]), "--model=FineTuning"]
    cli(*study, "--model.epochs=1").ok()
    files = [*Path("out/runs/tiny-seed1").glob("[!.]*"), Path("out/table.csv")]
    before = [file.read_bytes() for file in files]
    done = cli(*study, "--model.epochs=2", "--overwrite", fault(1, "fill_disk"))
    assert done.status == 1 and "Cannot write" in done.err
    assert [file.read_bytes() for file in files] == before


def test_overwrite_deletes_no_run_that_is_not_stale(cli, write_study, started):
    study = [*write_study(experiments=["tiny.yaml"], set={"model.epochs": 2}), fault(13, "SIGKILL")]
    assert cli(*study).status == 1
    run = Path("out/runs/tiny-seed1")
    (run / "last.ckpt").unlink()
    (run / "last.ckpt").write_bytes(b"damaged")
    before = files_of(run)
    assert "task-002.ckpt" in before
    done = cli(*study, "--overwrite")
    assert done.status != 0 and "task-002.ckpt, copy it to last.ckpt" in done.err
    assert files_of(run) == before


def test_a_study_of_the_last_release_counts_as_done(cli, started):
    release = ROOT / "tests/formats/d48540c"
    inputs.write_inputs()
    shutil.copytree(release / "study", "out")
    configs = [f"--config={release / name}" for name in ("study.yaml", "tiny.yaml")]
    study = ["study", *configs, f"--model.backbone={inputs.VIT}", "--out=out"]
    table = cli(*study).ok().out
    assert f"{results(RUN)['final_average_accuracy']:.2f}" in table and "fecam" in table
    assert not started
    cli(*study, "--data.batch_size=3").refused("2 run(s) are stale", "data.batch_size")


def test_an_old_run_that_was_scored_on_copies_of_its_training_images_is_stale(cli, started):
    inputs.write_inputs()
    run = shutil.copytree(ROOT / "tests/formats/d48540c/finished/copies", "out/runs/old-seed1")
    Path("study.yaml").write_text(f"experiments: {{old: {run}/config.yaml}}")
    flags = [f"--model.backbone={inputs.VIT}", "--data.root=copies", "--trainer.logger=false"]
    study = ["study", "--config=study.yaml", "--out=out", *flags]
    cli(*study).refused("old-seed1", "copies of its training images", "--overwrite")
    cli(*study, "--overwrite").ok()
    cli(*study).ok()
    assert len(started) == 1


def test_a_run_that_is_replaced_while_the_study_works_gives_no_figure(
    cli, write_study, started, monkeypatch
):
    study = write_study(experiments=MEANS | {"later": MEANS["means"]})
    cli(*study, "--only", "means").ok()
    table, start_run = Path("out/table.csv").read_bytes(), executors.Popen

    def start_after_the_orphan(*arguments, **options):
        forked(*started[0]["flags"], "--data.num_tasks=2", "--overwrite").ok()
        return start_run(*arguments, **options)

    monkeypatch.setattr(executors, "Popen", start_after_the_orphan)
    done = cli(*study)
    assert done.status == 1 and "| means | failed |" in done.out
    assert "data.num_tasks" in done.err
    assert Path("out/table.csv").read_bytes() == table
