"""Help and mistakes in a command's flags answer without torch."""

import re

import pytest

from cl_lightning.backbone.loading import names
from cl_lightning.bench.workload import SIZES
from cl_lightning.cli.commands import COMMANDS
from cl_lightning.cli.flags import Command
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
        ("cache", 0, "Features: 0"),
        ("fit --config quickstart --help", 0, "--data.root"),
        ("predict --help", 0, "--top_k"),
        ("predict --ckpt_path run photo.jpg --topk 3", 2, "'--top_k'"),
        ("fit", 2, "--config quickstart"),
        ("study -c study.yaml --out table --dryrun", 2, "'--dry_run'"),
        ("predict --ckpt_path run photo.jpg --top_k many", 2, "must be a whole number"),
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


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fit --confg quickstart", "'config'"),
        ("fit --config quickstart --data.num_task 3", "'data.num_tasks'"),
        ("prepare --config quickstart --trainer.device=2", "'trainer.devices'"),
        ("fit --config quickstart --model.epoch 3", "HiDePrompt has no setting 'epoch'"),
        ("extend --ckpt_path run", "required: --trainer.default_root_dir."),
        ("test --ckpt_path run --data.source cifar100", "must be one of 'folder', 'manifest'"),
        ("cache --clear --drop run", "either --clear or --drop"),
    ],
)
def test_a_wrong_flag_is_named(cli, line, words):
    cli(*line.split()).refused(words)


def parsed(name, *words):
    return Command(name, COMMANDS[name]).parse(words)


def test_paths_may_stand_anywhere_among_the_flags():
    line = "a.jpg --unknown b.jpg --top_k 3 c.jpg --ckpt_path=r -- --d"
    call = parsed("predict", *line.split())
    assert call.args == (["a.jpg", "b.jpg", "c.jpg", "--d"],)
    assert call.keywords.items() >= {"unknown": True, "top_k": 3, "ckpt_path": "r"}.items()


@pytest.mark.parametrize("text", ["null", "010", "a: b", "[2024]", "true", "-1"])
def test_text_stays_text(text):
    call = parsed("edit", "--ckpt_path", text, "--out=new", "--remove", text, f"--remove={text}")
    assert (call.keywords["ckpt_path"], call.keywords["remove"]) == (text, [text, text])
    assert parsed("test", "--ckpt_path=r", "--data.root", text).keywords["data"].root == text


def test_a_study_leaves_the_flags_of_fit_to_its_runs():
    line = "--only a b --data.root x -c s.yaml --dry_run --model.lr=1 --out t -c fast"
    given = parsed("study", *line.split()).keywords
    assert given["fit_flags"] == ["--data.root", "x", "--model.lr=1"]
    assert (given["only"], given["config"]) == (["a", "b"], ["s.yaml", "fast"])


def test_list_groups_configs_by_method_and_filters(cli):
    sections = cli("list", "l2p", "CIFAR").ok().out.split("\n\n")
    [l2p] = [section for section in sections if section.startswith("Configs of L2P")]
    assert re.findall(r"(?m)^  (\S+)", l2p)[0] == "l2p_cifar"
    assert "  hide/l2p_cifar " in l2p
    assert "l2p_five_datasets" not in l2p
    cli("list", "nothing-like-it").refused("nothing-like-it")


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
