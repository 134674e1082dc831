from pathlib import Path

import pytest
import torch
import yaml

from cl_lightning.config.fit_config import FitConfig
from tests.helpers import command, results


@pytest.fixture
def resolved(cli):
    return lambda *arguments: yaml.safe_load(cli("fit", *arguments, "--print_config").ok().out)


def test_evoprompt_cifar_is_the_papers_recipe(resolved):
    config = resolved("--config", "experiments/evoprompt_cifar.yaml")
    model, data = config["model"]["init_args"], config["data"]
    assert model["backbone"] == "vit_base_patch16_224.augreg_in21k_ft_in1k"
    recipe = {"hidden_nodes": 16, "prompt_length": 5, "epochs": 20, "lr": 0.005, "clip_norm": 1}
    assert model.items() >= (recipe | {"head_lr": None, "train_mask": True}).items()
    assert list(model["callbacks"]) == ["cci", "fusion"]
    stream = {"source": "cifar100", "num_tasks": 10, "class_order_seed": None, "batch_size": 64}
    images = {"image_size": 224, "crop_fraction": 1, "mean": [0, 0, 0], "std": [1, 1, 1]}
    assert data.items() >= (stream | images).items()
    assert list(data["augmentation"].values()) == [
        0.08,
        "bilinear",
        0.5,
        0.5,
        [0.4, 0.4, 0.4, 0.1],
        0.2,
        *(None, 0.0, 1, 0.0, None),
    ]


def test_later_layers_win_and_callbacks_merge_by_name(resolved):
    Path("over.yaml").write_text("model:\n  callbacks:\n    fusion: {alpha: 0.1}\n    cci: null\n")
    config = resolved(
        *("--config", "evoprompt_imagenet_r", "--data.num_tasks", "7"),
        *("--model.callbacks.fusion.init_args.align", "false", "--config", "over.yaml"),
        *("--config=overlays/tasks_20", "--model.epochs", "3"),
    )
    assert config["experiment"] == "evoprompt_imagenet_r"
    assert (config["data"]["num_tasks"], config["data"]["source"]) == (20, "imagenet_r")
    model = config["model"]["init_args"]
    assert (model["epochs"], model["callbacks"]["cci"]) == (3, None)
    assert (
        model["callbacks"]["fusion"]["init_args"].items() >= {"align": False, "alpha": 0.1}.items()
    )


def test_another_method_keeps_only_the_backbone_and_the_epochs(resolved):
    model = resolved("--config=evoprompt_imagenet_r", "--model=FineTuning")["model"]["init_args"]
    assert (model["epochs"], model["lr"], model["callbacks"]) == (50, 5e-6, None)
    assert model["backbone"] == "vit_base_patch16_224.augreg_in21k_ft_in1k"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them(resolved, encoding):
    text = (
        "# café\nextends: quickstart\nmodel:\n  lr: 1e-3\n  epochs: 010\ndata:\n  root: 2026-01-31"
    )
    text = text.replace("\n", "\r\n")
    Path("mine.yaml").write_bytes(text.encode(encoding))
    config = resolved("--config", "mine.yaml")
    assert config["model"]["init_args"].items() >= {"lr": 0.001, "epochs": 10}.items()
    assert config["data"]["root"] == "2026-01-31"


def test_a_tilde_works_in_every_path(cli, config, vit, colours, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("vit").symlink_to(vit)
    Path("images").symlink_to(colours)
    paths = ["--model.backbone=~/vit", "--data.root=~/images", "--trainer.default_root_dir=~/out"]
    cli("fit", "--config=~/tiny.yaml", *paths).ok()
    cli("test", "--ckpt_path=~/out").ok()
    assert results("out")["finished"]
    assert not Path("~").exists()


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--model.epoch=3", ["EvoPrompt has no setting 'epoch'", "'epochs'"]),
        ("--data.batchsize=3", ["'data.batchsize'", "Did you mean 'data.batch_size'"]),
        ("--data.batch=3", ["'data.batch'", "Did you mean 'data.batch_size'"]),
        ("--trainer.device=2", ["Did you mean 'trainer.devices'"]),
        ("--batch_size=3", ["Did you mean 'data.batch_size'"]),
        ("--model=EvoPromt", ["Did you mean 'EvoPrompt'"]),
        ("--model=cl_lightning.nme", ["Did you mean 'NME'"]),
        ("--model=cl_ligthning.NME", ["Did you mean 'cl_lightning'"]),
        ("--config=experiments/evoprompt_cifr.yaml", ["Did you mean 'evoprompt_cifar'"]),
        ("--config=tinny.yaml", ["Did you mean 'tiny.yaml'"]),
        ("--model.callbacks.fuson=null", ["Did you mean 'fusion'"]),
        ("--model.callbacks.fuson.align=false", ["Did you mean 'fusion'"]),
        ("--model.callbacks.fusion.allign=false", ["PromptFusion has no", "Did you mean 'align'"]),
        ("--model.callbacks.fusion.align=3", ["model.callbacks.fusion.align is '3'", "true or"]),
        ("--data={augmentation: true}", ["data.augmentation is 'True', but must hold keys"]),
        ("--model.callbacks.fusion.alpha=2", ["alpha is 2.0", "at most 1"]),
        ("--model.callbacks.cci.chunk_size=5", ["must divide the backbone's width, 32"]),
        ("--data.source=cifar1000", ["data.source is 'cifar1000'", "Did you mean 'cifar100'"]),
        ("--data.source=tests.custom.Shade", ["ImageSource", "Did you mean 'Shades'"]),
        ("--data.source={class_path: nowhere.Mine}", ["Cannot import 'nowhere.Mine'"]),
        ("--model.epochs=many", ["model.epochs is 'many', but must be a whole number."]),
        ("--model.epochs=0", ["epochs is 0, but must be at least 1"]),
        ("--model.lr=.nan", ["model.lr is 'NaN'", "must be a number"]),
        ("--data.batch_size=-1", ["data.batch_size is -1"]),
        ("--data.validation_fraction=20", ["below 1"]),
        ("--data.augmentation.flip=2", ["augmentation.flip is 2.0"]),
        ("--data.mean=[0.5,0.5,0.5]", ["given together"]),
        ("--data.root=nowhere", ["nowhere, which is not a folder"]),
        ("--data.scenario=domain", ["no domain folders"]),
        ("--seed_everything=one", ["seed_everything is 'one', but must be", "a whole number"]),
        ("--trainer=3", ["trainer must hold keys with values"]),
        ("--trainer.callbacks=tests.custom.Nope", ["trainer.callbacks", "no attribute 'Nope'"]),
        ("--seed_everything=-1", ["seed_everything is -1"]),
        ("--model.backbone=facebook/dinov2-small", ["not in the cache", "hf download"]),
        ("--trainer.max_epochs=3", ["model.epochs"]),
        ("--trainer.max_steps=3", ["model.epochs"]),
        ("--trainer.strategy=ddp_spawn", ["Use 'ddp'"]),
        ("--trainer.precision=bf16-true", ["bf16-mixed"]),
        ("--trainer.accelerator=cuda", ["not available"]),
        ("--trainer.accumulate_grad_batches=0", ["accumulate_grad_batches is 0"]),
        ("--trainer.limit_train_batches=0.01", ["limit_train_batches"]),
        ("--trainer.callbacks=cl_lightning.PromptFusion", ["belong in model.callbacks"]),
        ("--trainer.logger=maybe", ["trainer.logger is 'maybe'", "true or false or a Logger"]),
        ("--trainer.callbacks=[Nope]", ["trainer.callbacks holds 'Nope'", "a Callback"]),
        ("--data.augmentation=3", ["data.augmentation is '3', but must hold keys"]),
        ("--data.mean=[1,2]", ["a list of 3 entries (each a number) or null"]),
        ("--ckpt_path=run", ["resumes by itself"]),
        ("--epochs=3", ["Did you mean 'model.epochs'"]),
        ("photos", ["'photos' has no flag", "--data.root"]),
    ],
)
def test_mistakes_are_named_before_anything_is_written(cli, config, flag, words):
    message = cli("fit", "--config", config, flag).refused(*words).err
    assert len(message.splitlines()) <= 3
    assert not Path("run").exists()


BOMB = "a: &a [x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 8)}]\n"
    for old, new in zip("abcdefghi", "bcdefghij", strict=True)
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "data:\n  online: true\n  online: false\n",
            ["line 3", "'online' is already set on line 2"],
        ),
        ("data:\n  num_task: 3\n", ["'data.num_task'", "Did you mean 'data.num_tasks'"]),
        ("data:\n  augmentation: {flp: 1}\n", ["Did you mean 'data.augmentation.flip'"]),
        ("trainer:\n  - devices: 1\n", ["trainer is", "must hold keys"]),
        ("data:\n  batch_size:\n", ["data.batch_size is 'null', but must be a whole number"]),
        ("modle:\n  epochs: 3\n", ["Did you mean 'model"]),
        ("extend: quickstart\n", ["Did you mean 'extends'"]),
        ("model:\n  init_arg: {epochs: 3}\n", ["Did you mean 'init_args'"]),
        ("model:\n  init_args: {lrr: 3}\n", ["Did you mean 'lr'"]),
        ("model:\n  callbacks: [a]\n", ["must map names"]),
        ("data:\n\tonline: true\n", ["bad.yaml, line 2"]),
        ("- data\n", ["must hold keys"]),
        ("extends: bad.yaml\n", ["extends itself"]),
        ("data: !!python/object/apply:os.mkdir [run]\n", ["line 1"]),
        pytest.param("a: " + "[" * 5000, ["nested"], id="deep"),
        pytest.param(BOMB, ["100,000 values"], id="aliases"),
        pytest.param("#" * 1_000_001, ["larger than"], id="large"),
    ],
)
def test_mistakes_in_files(cli, config, text, words):
    Path("bad.yaml").write_text(text)
    cli("fit", "--config", config, "--config", "bad.yaml").refused(*words)
    assert not Path("run").exists()


def test_a_wrong_value_for_a_lightning_callback_is_named(cli, config):
    flags = ["--trainer.callbacks=LearningRateMonitor", "--trainer.callbacks.log_momentum=x"]
    cli("fit", "-c", config, *flags).refused("trainer.callbacks.log_momentum is 'x', but must be")


def test_a_command_leaves_nothing_in_the_parser_for_the_next(cli, resolved):
    before = resolved("--config=evoprompt_cifar")
    changes = ["--trainer.callbacks+=LearningRateMonitor", "--data.augmentation.flip=0"]
    assert resolved("--config=quickstart", *changes) != before
    cli("fit", "--config=quickstart", "--print_config", "--data.batchsize=1").refused("batchsize")
    assert FitConfig(["--config=quickstart"]).settings.trainer.callbacks is None
    assert resolved("--config=evoprompt_cifar") == before


def test_a_pairing_or_a_scenario_that_cannot_work_is_refused_by_name(cli, config):
    fit = ["fit", "--config", config]
    fusing = cli(*fit, "--model=LinearProbe", "--model.callbacks.fusion=PromptFusion")
    fusing.refused("PromptFusion cannot work on LinearProbe", "memory")
    cli(*fit, "--model=tests.custom.TwoStage", "--data.scenario=task").refused("TwoStage cannot")
    assert not Path("run").exists()


@pytest.mark.skipif(torch.accelerator.is_available(), reason="The machine has a GPU.")
def test_a_missing_gpu_is_named(cli, config):
    cli("fit", "--config", config, "--trainer.accelerator=gpu").refused("PyTorch finds no GPU")


def test_a_config_is_no_study_and_a_folder_of_runs_no_run(cli):
    cli("study", "--config=photos", "--out=table").refused("is a config", "cl-lightning fit")
    Path("runs/animals").mkdir(parents=True)
    Path("runs/animals/last.ckpt").touch()
    cli("test", "--ckpt_path=runs").refused("it has no last.ckpt", "runs/animals")


def test_help_and_list(cli):
    assert "--data.num_tasks" in cli("fit", "--help").ok().out
    assert "prompt_length" in cli("fit", "--model.help", "EvoPrompt").ok().out
    listed = cli("list").ok().out
    assert all(word in listed for word in ("small/nme", "quickstart", "JointTraining"))
    cli("fit").refused("--config quickstart")
    cli("fit", "--data.source=digits").refused("No method is set")


@pytest.mark.slow
def test_a_mistake_in_a_real_process():
    command("fitt").refused("Did you mean 'fit'")


def test_pasted_spaces_and_quoted_numbers_are_understood_and_tabs_are_named(cli, config):
    pasted = "data:\n\xa0\xa0batch_size:\xa0'5'\nmodel:\n \xa0lr: '0.25'\n"
    Path("pasted.yaml").write_text(pasted, encoding="utf-8")
    done = cli("fit", "-c", config, "-c", "pasted.yaml", "--print_config").ok()
    merged = yaml.safe_load(done.out)
    assert (merged["data"]["batch_size"], merged["model"]["init_args"]["lr"]) == (5, 0.25)
    Path("tabs.yaml").write_text("data:\n\tbatch_size: 5\n")
    cli("fit", "-c", config, "-c", "tabs.yaml").refused("line 2", "not tabs")
