"""What a long stream costs, and what is left of a run after a mishap."""

import csv
import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

import cl_lightning as cl
from cl_lightning.contract.probes import copied_checkpoints, recorded_reads
from cl_lightning.contract.tiny import write_colours
from cl_lightning.data.loading import RankInfo
from cl_lightning.data.streams.building import build_stream
from cl_lightning.trainer import disk_space, saving
from tests.helpers import (
    COMMAND,
    assert_same_run,
    checkpoint,
    command,
    mostly_slow,
    results,
)
from tests.shipped import SETTINGS
from tests.speed_helpers import flags_of


def numbers(run="run"):
    return sorted(int(x.stem[5:]) for x in Path(run).glob("task-0*.ckpt"))


@pytest.mark.slow
def test_beyond_twenty_tasks_only_the_last_has_all_details(cli, config, monkeypatch):
    drawn = []
    monkeypatch.setattr(cl.DualPrompt, "pictures", lambda x, _: drawn.append(len(x.tasks)) or {})
    images = write_colours(Path("many"), range(24), train_images=2)
    flags = [f"--data.root={images}", "--data.num_tasks=24", *flags_of(cl.DualPrompt, epochs=1)]
    done = cli("fit", "--config", config, *flags, "--trainer.diagnostics=true").ok()
    assert numbers() == [*range(1, 21), 24]
    tables = [x + 1 for x, y in enumerate(results()["diagnostics_per_task"]) if "prompt_usage" in y]
    with Path("run/metrics.csv").open() as file:
        logged = {int(x["task"]) for x in csv.DictReader(file) if "prompt_usage" in x["name"]}
    assert tables == sorted(logged) == drawn == numbers()
    assert all("routing_accuracy" in x for x in results()["diagnostics_per_task"])
    matrix = results()["accuracy_matrix"]
    assert done.out.splitlines()[3].split() == [
        "task-2",
        f"{matrix[1][1]:.2f}",
        f"{matrix[-1][1]:.2f}",
    ]


@pytest.mark.parametrize(("keep", "kept"), [(0, []), (2, [5, 6]), ("all", [1, 2, 3, 4, 5, 6])])
def test_keep_checkpoints_holds_when_it_is_not_given_again(cli, config, keep, kept):
    fit = ["fit", "--config", config, "--model=NME", "--data.num_tasks=6"]
    cli(*fit, f"--trainer.keep_checkpoints={keep}").ok()
    Path("run/task-mine.ckpt").touch()
    cli(*fit).ok()
    assert numbers() == kept
    assert Path("run/task-mine.ckpt").exists()


def test_steps_that_cost_nothing_are_not_saved(cli, config, tmp_path):
    with copied_checkpoints(tmp_path) as copies:
        cli("fit", "--config", config, *flags_of(cl.LinearProbe, epochs=1)).ok()
    steps = [checkpoint(x)["run_state"]["step"] for x in copies]
    assert steps == ["start", *["after:train", "evaluate", "start"] * 3]


@pytest.mark.parametrize(("pause", "saves"), [(1e9, 1 + 3 + 1 + 1), (0, 1 + 3 * 3)])
def test_late_tasks_are_saved_midway_only_if_that_is_cheap(
    cli, config, tmp_path, monkeypatch, pause, saves
):
    monkeypatch.setattr(saving, "DETAILED_TASKS", 1)
    monkeypatch.setattr(saving, "_SAVING_PAUSE", pause)
    with copied_checkpoints(tmp_path) as copies:
        cli("fit", "--config", config, *flags_of(cl.LinearProbe, epochs=1)).ok()
    assert len(copies) == saves


def test_a_disk_that_is_too_small_is_named_before_training(cli, config, monkeypatch):
    def fit(free, *flags):
        monkeypatch.setattr(
            disk_space.shutil, "disk_usage", lambda _: SimpleNamespace(free=free, total=1e9)
        )
        return cli("fit", "--config", config, *flags_of(cl.SLCA, epochs=1), *flags)

    fit(1e6).refused("need at least 1.6 MB", "keep_checkpoints 0")
    assert checkpoint()["run_state"]["global_step"] == 0
    assert "need about 1.7 MB" in fit(1.62e6).ok().err
    assert 1.3e6 < sum(x.stat().st_size for x in Path("run").glob("*.ckpt")) < 1.7e6
    assert "need" not in fit(1e6, "--overwrite", "--trainer.keep_checkpoints=0").ok().err


@pytest.mark.parametrize("kind", mostly_slow(["NME", "EvoPrompt", "MEAT"], "NME"))
def test_old_test_images_are_decoded_once_if_they_fit_the_cache(vit, colours, kind):
    found = []
    for megabytes in (1024, 0):
        torch.manual_seed(1)
        cls = getattr(cl, kind)
        method = cls(str(vit), **SETTINGS.get(cls, {}).get("arguments", {}))
        options = {"root": colours, "num_tasks": 3, "image_size": 16, "batch_size": 4}
        data = cl.TaskStreamDataModule(scenario="task" if kind == "MEAT" else "class", **options)
        trainer = cl.StreamTrainer(
            default_root_dir=str(megabytes), logger=False, cache_megabytes=megabytes
        )
        with recorded_reads(method) as reads:
            matrix = trainer.fit(method, data)["accuracy_matrix"]
        found.append((matrix, Counter(key for _, key in reads)["test/class00/4.png"]))
    assert found[0][0] == found[1][0]
    assert found[0][0][-1][0] >= 50
    assert [x[1] for x in found] == [1, 3]


def test_a_callback_that_edits_a_batch_leaves_later_evaluations_alone(vit, colours):
    def shift_labels(trainer, method, outputs, batch, *_):
        batch.labels.add_(1)

    callback = LambdaCallback(on_test_batch_end=shift_labels)
    trainer = cl.StreamTrainer(default_root_dir="run", logger=False, callbacks=[callback])
    data = cl.TaskStreamDataModule(root=colours, num_tasks=3, image_size=16)
    assert trainer.fit(cl.NME(str(vit)), data)["accuracy_matrix"][-1] == [100, 100, 100]


@pytest.mark.parametrize(
    "folder", [["--trainer.default_root_dir=run"], ["--trainer.default_root_dir=null"]]
)
def test_a_moved_run_goes_on_where_it_lies(cli, config, tmp_path, folder):
    with copied_checkpoints(tmp_path) as copies:
        cli("fit", "--config", config, *folder).ok()
    shutil.move(old := "run" if Path("run").exists() else "runs/tiny-seed1", "unbroken")
    assert "Resuming" in cli("fit", "--config", copies[3] / "config.yaml").ok().err
    assert not Path(old).exists()
    assert_same_run(copies[3], "unbroken")
    if old != "run":
        cli("fit", "--config=unbroken/config.yaml", "--seed_everything=2").ok()
        assert results("runs/tiny-seed2")["finished"]


@pytest.mark.parametrize("damage", [Path.unlink, lambda x: x.write_text("{")])
def test_lost_results_are_written_again(cli, config, damage):
    cli("fit", "--config", config, "--model=NME").ok()
    before = results()
    damage(Path("run/results.json"))
    cli("fit", "--config=run/config.yaml").ok()
    assert results() | {"seconds": None} == before | {"seconds": None}


@pytest.mark.parametrize("name", ["../up", "a/../../up", "{}/elsewhere"])
def test_a_runs_name_cannot_lead_out_of_runs(cli, config, tmp_path, name):
    flags = [
        "--model=NME",
        "--trainer.default_root_dir=null",
        f"--experiment={name.format(tmp_path)}",
    ]
    cli("fit", "--config", config, *flags).refused("experiment", "inside runs/")
    assert not list(tmp_path.rglob("*seed1"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--data.image_size=100000"], ["data.image_size", "2048"]),
        (["--data.batch_size=1000000000"], ["data.batch_size", "100000"]),
        (["--data.crop_fraction=0.00001"], ["data.crop_fraction", "0.05"]),
        (["--data.augmentation.repeats=1000000000"], ["repeats", "4096"]),
        (["--model=RanPAC", "--model.projection_size=1000000"], ["projection_size", "32768"]),
        (
            ["--config=overlays/readouts", "--trainer.readouts.ridge.projection_size=1000000"],
            ["32768"],
        ),
        (["--model.prompt_length=1000000000"], ["prompt_length", "4096"]),
        (["--model=L2P", "--model.pool_size=1000000000"], ["pool_size", "4096"]),
        (["--model=CODAPrompt", "--model.components_per_task=1000000000"], ["components_per_task"]),
        (["--model=InfLoRA", "--model.rank=1000000000"], ["rank"]),
        (
            ["--model=HiDePrompt", "--model.callbacks.tap.centroids=1000000000"],
            ["centroids", "4096"],
        ),
        (["--data.root=huge.bin"], ["data.root", "256 MB"]),
        (["--trainer.keep_checkpoints=-1"], ["trainer.keep_checkpoints", "at least 0"]),
        (["--trainer.gradient_clip_val=1"], ["clips by its own recipe", "model.recipe.clip_norm"]),
    ],
)
def test_absurd_sizes_are_refused_with_the_limit(cli, config, flags, words):
    with Path("huge.bin").open("wb") as file:
        file.truncate(6 * 2**30)
    cli("fit", "--config", config, *flags).refused(*words)
    assert not Path("run/last.ckpt").exists()


@pytest.mark.slow
def test_sizes_that_pass_alone_but_not_together_are_no_traceback(config):
    flags = ["--model=L2P", "--model.pool_size=4096", "--model.prompt_length=4096"]
    capped = ["sh", "-c", f'ulimit -d 2000000; exec {COMMAND} "$@"', "sh"]
    command("fit", "--config", config, *flags, program=capped).refused(
        "not enough memory", status=1
    )


def test_weights_that_cannot_be_read_are_named_for_what_they_are(cli, config, vit):
    weights = shutil.copytree(vit, Path("mine")) / "model.safetensors"
    weights.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    cli("fit", "--config", config, "--model.backbone=mine").refused("git lfs pull")
    weights.unlink()
    weights.symlink_to("unmounted/model.safetensors")
    cli("fit", "--config", config, "--model.backbone=mine").refused("Cannot read", "No such file")


def test_labels_that_a_pass_keeps_hold_no_workers_memory(colours):
    data = cl.TaskStreamDataModule(root=colours, num_tasks=1, image_size=16, num_workers=1)
    [split] = build_stream(data.settings, 0, decode=False).splits()
    loader = data.pipeline.loader(split.evaluation, RankInfo())
    [batch] = loader
    assert not batch.labels.is_shared()
