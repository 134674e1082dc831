"""Help, lists and misspelt flags answer without torch, from an outline that matches the code."""

import inspect
import re

import pytest

from cl_lightning.backbone.loading import names
from cl_lightning.bench.workload import SIZES
from cl_lightning.cli.commands import COMMANDS
from cl_lightning.cli.listing import shipped_methods
from cl_lightning.config import outline
from cl_lightning.config.mistakes import hints_of
from tests.formats.inputs import printed
from tests.helpers import command


def flags(command):
    """Return the flags that a command's help names."""
    text = printed(command, "--help", "all")
    return sorted(set(re.findall(r"(?m)^  (?:-\w\b[^,\n]*, )?(--[\w.]+)", text)))


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("--help", 0, "predict"),
        ("--version", 0, "cl-lightning 0"),
        ("list", 0, "HiDePrompt"),
        ("cache", 0, "Features: 0"),
        ("fit --config quickstart --help", 0, "--data.root"),
        ("predict --help", 0, "--top_k"),
        ("predict --ckpt_path run photo.jpg --topk 3", 2, "'--top_k'"),
        ("fit --confg quickstart", 2, "'config'"),
        ("fit --config quickstart --data.num_task 3", 2, "'data.num_tasks'"),
        ("prepare --config quickstart --trainer.device=2", 2, "'trainer.devices'"),
        ("fit --config quickstart --model.epoch 3", 2, "HiDePrompt has no setting 'epoch'"),
        ("extend --ckpt_path a --trainer.default_root_dir b --data.rot c", 2, "'data.root'"),
    ],
)
def test_an_answer_needs_no_torch(line, status, words):
    done = command(*line.split(), env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.status == status
    assert words in done.out + done.err
    imported = re.findall(r"(?m)^import time:.*\| +(\S+)$", done.err)
    assert "cl_lightning.cli.main" in imported
    assert not {"torch", "numpy"} & set(imported)


def test_the_help_of_fit_is_short_and_the_rest_comes_on_request(cli):
    short = cli("fit", "--help").ok().out
    assert len(short.splitlines()) <= 48
    assert max(map(len, short.splitlines())) <= 100
    named = {x for x in re.findall(r"(?m)^  (--\S+)", short) if not x.startswith("--model.")}
    assert named <= set(flags("fit"))
    data = cli("fit", "--help", "data").ok().out
    assert "--data.augmentation.flip" in data
    assert "--trainer" not in data


def test_the_outline_lets_every_flag_of_the_parser_pass():
    everything = flags("fit")
    assert len(everything) > 100
    outline.refuse_unknown_flags(everything, ["import", "overwrite", "accept_changed_code"])


def test_the_outline_has_each_methods_settings_and_summary():
    assert len(shipped_methods()) > 25
    for method in shipped_methods():
        assert outline.method_settings(method.__name__) == set(hints_of(method)), method
        summary = inspect.getdoc(method).splitlines()[0]
        assert outline.method_summaries()[method.__name__] == summary


@pytest.mark.parametrize(
    "line",
    [
        "--config quickstart --model.module lora --model NME",
        "--config small/nme --model.class_path cl_lightning.RanPAC --model.init_args.adapt false",
        "--config quickstart --model my.Method --model.own 1",
        "--config quickstart --data.source.own 1 --trainer.callbacks+=my.Callback",
        "--model.help EvoPrompt",
    ],
)
def test_what_the_outline_cannot_judge_is_left_to_the_parser(line):
    assert outline.refuse_unknown_flags(line.split()) is None


def test_every_command_has_help_and_bench_names_its_sizes(cli):
    for name in COMMANDS:
        assert f"usage: cl-lightning {name}" in cli(name, "--help").ok().out
    assert f"{{{','.join(SIZES)}}}" in cli("bench", "--help").out


def test_extend_reads_the_backbone_once(cli, config, colours, monkeypatch):
    cli("fit", "--config", config, "--data.max_classes=3").ok()
    loads, load = [], names._load
    monkeypatch.setattr(names, "_load", lambda name: loads.append(name) or load(name))
    more = [f"--data.root={colours}", "--trainer.default_root_dir=more", "--model.epochs=1"]
    cli("extend", "--ckpt_path=run", *more).ok()
    assert len(loads) == 1
