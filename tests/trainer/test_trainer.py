import csv
import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from lightning.pytorch import seed_everything

import cl_lightning as cl
from cl_lightning.contract.tiny import write_colours, write_tiny_vit
from tests.custom import fault
from tests.helpers import assert_same_run, checkpoint, command, files_of, logged, results


def test_the_run_folder_and_what_is_printed(cli, config, colours):
    done = cli("fit", "--config", config, "--data.first_task_classes=4").ok()
    assert sorted(files_of("run")) == [
        *("accuracy_matrix.png", "config.yaml", "last.ckpt", "metrics.csv", "results.json"),
        *("task-001.ckpt", "task-002.ckpt", "task-003.ckpt"),
    ]
    stored = results()
    assert stored["format_version"] == checkpoint()["format_version"] == 2
    assert stored["evaluation_sets"] == ["task-1", "task-2", "task-3"]
    assert stored["evaluation_sizes"] == [20, 5, 5]
    matrix = stored["accuracy_matrix"]
    assert [row.count(None) for row in matrix] == [2, 1, 0]
    assert stored["final_average_accuracy"] == pytest.approx(sum(matrix[2]) / 3)
    training = sum(seconds["fit:train"] for seconds in stored["seconds"])
    images = 2 * len(list(colours.glob("train/*/*")))
    assert checkpoint()["run_state"]["trained_images"] == images
    assert stored["train_images_per_second"] > images / training
    assert list(stored["seconds"][2]) == ["start", "fit:train", "after:train", "end", "evaluate"]
    assert stored["provenance"]["class_order"] == [f"class0{index}" for index in range(6)]
    assert stored["provenance"]["weights"] == checkpoint()["backbone"]
    assert [value for *_, value in logged("accuracy/task-1")] == [row[0] for row in matrix]
    assert done.out.splitlines()[4].split() == ["task-3", *(f"{x:.2f}" for x in matrix[2])]
    for line in ("2/3 | stage train, epoch 2/2", "2/3 | fusion", "left in the stream"):
        assert line in done.err


def test_evaluating_less_often_changes_nothing_else(cli, config):
    cli("fit", "--config", config).ok()
    sparse = ["--trainer.evaluate_every_n_tasks=2", "--trainer.default_root_dir=sparse"]
    cli("fit", "--config", config, *sparse).ok()
    assert results("sparse")["accuracy_matrix"] == [[None] * 3, *results()["accuracy_matrix"][1:]]
    assert results("sparse")["forgetting"] is None
    states = [checkpoint(run)["state_dict"] for run in ("run", "sparse")]
    torch.testing.assert_close(*states, atol=0, rtol=0)


def test_the_progress_bar_on_a_terminal(cli, config, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    shown = cli("fit", "--config", config).ok().err
    for text in ("━", "task 2/3", "stage train, epoch 1/2", "fusion", "left in the stream"):
        assert text in shown


def test_a_finished_run_prints_its_results_and_changes_nothing(cli, config):
    first, before = cli("fit", "--config", config).ok(), files_of("run")
    again = cli("fit", "--config", config, "--data.num_workers=1", "--trainer.logger=true").ok()
    assert (again.out, files_of("run")) == (first.out, before)


def test_the_stored_config_repeats_the_run_from_anywhere(cli, config, colours, monkeypatch):
    shutil.copytree(colours, "images")
    cli("fit", "--config", config, "--data.root=images", "--model.callbacks.cci=null").ok()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert "finished already" in cli("fit", "--config", "../run/config.yaml").ok().err
    cli("fit", "--config", "../run/config.yaml", "--trainer.default_root_dir=again").ok()
    assert_same_run("../run", "again")


def test_changed_settings_images_or_weights_are_refused(cli, config, colours, vit):
    fit = ["fit", "--config", config]
    cli(*fit).ok()
    before = files_of("run")
    changes = ["--model.lr=0.1", "--seed_everything=2", "--model.callbacks.fusion.alpha=0.2"]
    cli(*fit, *changes, "--data.augmentation.flip=0", "--trainer.limit_train_batches=1").refused(
        "model.lr: 0.005 → 0.1",
        "seed_everything: 1 → 2",
        "model.callbacks.fusion.alpha: 0.5 → 0.2",
        "data.augmentation.flip",
        "trainer.limit_train_batches",
    )
    cli(*fit, "--model.callbacks.cci=null").refused("model.callbacks.cci")
    cli(*fit, "--model.backbone", write_tiny_vit(Path("other"), seed=1)).refused("other weights")
    moved = ["--data.root", shutil.copytree(colours, "images")]
    cli(*fit, *moved, "--model.backbone", shutil.copytree(vit, "vit")).ok()
    Path("images/train/class00/0.png").unlink()
    cli(*fit, *moved).refused("other images")
    assert files_of("run") == before


def test_files_of_unknown_origin_are_not_overwritten(cli, config):
    Path("run").mkdir()
    Path("run/results.json").write_text("mine")
    cli("fit", "--config", config).refused("results.json but no last.ckpt")
    assert files_of("run") == {"results.json": b"mine"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        ["--model=tests.custom.Noisy"],
        ["--model=tests.custom.TwoStage", "--trainer.log_every_n_steps=1"],
        ["--trainer.accumulate_grad_batches=2", "--model.epochs=4"],
        ["--trainer.precision=bf16-mixed", "--data.num_tasks=2"],
    ],
)
def test_resume_is_exact_with_noise_schedules_accumulation_and_bf16(cli, config, flags):
    fit = ["fit", "--config", config, *flags]
    assert cli(*fit, fault(16 if "TwoStage" in flags[0] else 10, "SIGTERM")).status == 143
    cli(*fit).ok()
    cli(*fit, "--trainer.default_root_dir=unbroken").ok()
    assert_same_run("run", "unbroken")


def test_a_stage_can_learn_its_length_and_follows_its_schedule(cli, config):
    cli("fit", "--config", config, "--model=tests.custom.TwoStage", "--data.online=true").ok()
    assert [task for _, task, _ in logged("images/epoch")] == [1, 2, 3]
    rates = [(task, round(0.02 / rate)) for _, task, rate in logged("replay/lr")]
    assert rates == [(2, 1), (2, 2), (3, 1), (3, 2), (3, 3), (3, 4)]


def test_the_state_of_a_lightning_callback_survives_a_resume(cli, config):
    fit = ["fit", "--config", config]
    counter = "--trainer.callbacks+=tests.custom.CountsBatches"
    assert cli(*fit, fault(10, "SIGTERM"), counter).status == 143
    cli(*fit, counter).ok()
    assert checkpoint()["training_state"]["callbacks"] == {"CountsBatches": {"count": 18}}


def test_analyses_are_logged_and_never_acted_on(cli, config):
    fit = ["fit", "--config", config, "--model=tests.custom.Noisy"]
    cli(*fit, "--trainer.default_root_dir=plain").ok()
    cli(*fit, "--trainer.stability_gap_every_n_steps=3", "--trainer.class_distances=true").ok()
    plain, watched = checkpoint("plain")["state_dict"], checkpoint()["state_dict"]
    torch.testing.assert_close(watched, plain, atol=0, rtol=0)
    gap = logged("train/old_task_accuracy")
    assert [row[:2] for row in gap] == [(6, 2), (9, 2), (12, 2), (12, 3), (15, 3), (18, 3)]
    assert gap[-1][2] == pytest.approx(sum(results()["accuracy_matrix"][2][:2]) / 2)
    within, between = logged("class_distance/within"), logged("class_distance/between")
    assert len(within) == len(between) == 3
    assert 0 < within[-1][2] < between[-1][2]


def test_fast_dev_run_keeps_nothing(cli, config):
    assert "task-2" in cli("fit", "--config", config, "--trainer.fast_dev_run=true").ok().out
    assert not Path("run").exists()


def test_a_class_of_one_image_trains_and_its_accuracy_is_null(cli, config, colours):
    root = Path(shutil.copytree(colours / "train", "images"))
    for image in list((root / "class05").iterdir())[1:]:
        image.unlink()
    done = cli("fit", "--config", config, f"--data.root={root}", "--data.num_tasks=6").ok()
    assert "holding out 20%" in done.err
    assert results()["provenance"]["test_split"] == "seeded"
    assert results()["evaluation_sizes"] == [2, 2, 2, 2, 2, 0]
    *measured, nothing = results()["accuracy_matrix"][-1]
    assert nothing is None and results()["empty_sets"] == ["task-6"]
    assert results()["final_average_accuracy"] == pytest.approx(sum(measured) / 5)


@pytest.mark.slow
def test_names_stay_text(cli, config):
    names = ["$a^$ [red] :x:", "=1+1", "猫"]
    for name in names:
        write_colours(Path("domains", name), [0, 1])
    done = cli("fit", "--config", config, "--data.root=domains", "--data.scenario=domain").ok()
    assert results()["evaluation_sets"] == names
    assert all(name in done.out for name in names)
    assert (
        "\\u732b" in command("test", "--ckpt_path=run", env={"PYTHONIOENCODING": "ascii"}).ok().out
    )
    with Path("run/metrics.csv").open(newline="") as file:
        assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)


@pytest.mark.slow
def test_python_gives_the_results_of_the_command(cli, config, vit, colours):
    command("fit", "--config", config).ok()
    seed_everything(1)
    model = cl.EvoPrompt(str(vit), epochs=2, prompt_length=2)
    augmentation = cl.Augmentation(min_crop_area=0.5, flip=0.5)
    data = cl.TaskStreamDataModule(
        root=colours, num_tasks=3, image_size=16, batch_size=8, augmentation=augmentation
    )
    returned = cl.StreamTrainer(logger=False, accelerator="cpu").fit(model, data)
    assert json.loads(json.dumps(returned)) == results("runs/evoprompt-seed1")
    assert_same_run("run", "runs/evoprompt-seed1")
    assert "finished already" in cli("fit", "--config", "runs/evoprompt-seed1/config.yaml").ok().err
