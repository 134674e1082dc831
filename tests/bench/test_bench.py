"""The benchmark measures what it says. No test looks at a time."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import cl_lightning as cl
from cl_lightning.bench import cases, compare, flagship, frozen, loader
from cl_lightning.bench.baseline import PlainDualPrompt
from cl_lightning.bench.cases import step_flop
from cl_lightning.bench.workload import SIZES, TASKS, write_images
from cl_lightning.cli.printing import print_benchmark
from tests.helpers import command
from tests.speed_helpers import counted_passes, queries

STEP = SIZES["tiny"][0]


def test_the_baseline_computes_our_dualprompt():
    ours, plain = cl.DualPrompt(f"{STEP.architecture}:random"), PlainDualPrompt(STEP)
    ours.backbone.set_image_size(STEP.image_size)
    ours.backbone.set_normalization([0, 0, 0], [1, 1, 1])
    for task in range(TASKS):
        ours.begin_task(cl.Task(task, str(task), "class", (2 * task, 2 * task + 1), ("a", "b")))
        ours.task_modules[task]["v"].uniform_(-1, 1)
    for vit in (plain.vit, plain.query_vit):
        vit.load_state_dict(ours.backbone.vit.state_dict())
    experts = ours.task_modules.stacked()
    plain.general.data = torch.stack([ours.general["k"], ours.general["v"]], dim=1)
    plain.experts.data = torch.stack([experts["k"], experts["v"]], dim=2)
    plain.keys.data = torch.stack(list(ours.keys))
    plain.head.weight.data = torch.cat(list(ours.head.weights))
    plain.head.bias.data = torch.cat(list(ours.head.biases))
    images = torch.randn(5, 3, STEP.image_size, STEP.image_size)
    torch.testing.assert_close(plain(images)[0], ours(images), atol=1e-5, rtol=0)


def test_the_count_of_operations_is_near_torchs():
    vit_b = SIZES["cpu"][0]
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        plain = PlainDualPrompt(vit_b)
        plain(torch.empty(vit_b.batch_size, 3, 224, 224), 0)[0].sum().backward()
    counted = step_flop(vit_b, whole_last_block=True)
    assert counted == pytest.approx(counter.get_total_flops(), rel=0.02)


def test_the_bare_loop_computes_our_evoprompt():
    ours, bare = cl.EvoPrompt(f"{STEP.architecture}:random"), flagship.BareEvoPrompt(STEP)
    ours.backbone.set_image_size(STEP.image_size)
    ours.backbone.set_normalization([0, 0, 0], [1, 1, 1])
    classes = tuple(range(flagship.CLASSES))
    ours.begin_task(cl.Task(0, "0", "class", classes, tuple(map(str, classes))))
    bare.vit.load_state_dict(ours.backbone.vit.state_dict())
    bare.memory = ours.memory
    bare.head.weight, bare.head.bias = ours.head.weights[0], ours.head.biases[0]
    images = torch.randn(5, 3, STEP.image_size, STEP.image_size)
    torch.testing.assert_close(bare(images), ours(images), atol=1e-5, rtol=0)


def test_the_flagships_count_of_operations_is_near_torchs():
    vit_b = SIZES["gpu"].flagship
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        bare = flagship.BareEvoPrompt(vit_b)
        bare(torch.empty(vit_b.batch_size, 3, 224, 224)).sum().backward()
    counted = flagship.step_flop(vit_b, whole_last_block=True)
    assert counted == pytest.approx(counter.get_total_flops(), rel=0.02)


def test_speedups_are_the_baselines_median_over_ours_without_the_warm_ups(monkeypatch):
    steps = {"baseline": [99, 99, 8, 6, 70], "exact": [99, 99, 2, 1, 3]}
    runs, settings = {"baseline": [30], "exact": [20], "fast": [6]}, {}

    def time_run(case, turn, workload, root):
        settings[case.name] = case.trainer
        assert len(list(root.glob("train/*/*.png"))) == 2 * TASKS * workload.train_images
        return runs[case.name].pop(0)

    monkeypatch.setattr(compare, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
    monkeypatch.setattr(cases, "time_step", lambda x, _, workload: steps[x.name].pop(0))
    monkeypatch.setattr(cases, "time_run", time_run)
    forward, study = {"baseline": 6, "fast": 3}, {"baseline": 10, "exact": 1, "fast": 0}
    monkeypatch.setattr(frozen, "time_forward", lambda x, _, workload: forward[x.name])
    monkeypatch.setattr(frozen, "time_study", lambda x, turn, **_: study[x.name] if turn else 10)
    monkeypatch.setattr(flagship, "time_step", lambda x, _, **__: {"bare": 6, "exact": 2}[x.name])
    monkeypatch.setattr(flagship, "time_run", lambda *_, **__: {"training": 1})
    monkeypatch.setattr(loader, "time_loaders", lambda _: {"pillow": 2, "device": 1})
    monkeypatch.setattr(cases, "matmul_rate", lambda _: 1e9)
    figures = compare.benchmark(torch.device("cpu"), "tiny", 1, {"query_once": True}, onednn=True)
    assert figures["speedup"] == {
        "exact_step": 4,
        "exact_run": 1.5,
        "fast_run": 5,
        "forward": 2,
        "study": 5,
        "fast_study": 9,
        "flagship": 3,
        "host": 3,
    }
    assert figures["flagship"]["exact"]["images_per_second"] == 5
    assert settings == {"baseline": None, "exact": {}, "fast": {"query_once": True}}


@pytest.mark.slow
def test_both_sides_train_on_every_image_in_every_epoch(monkeypatch):
    workload, trained = SIZES["tiny"][1], Counter()
    write_images(Path("images"), workload)
    step, loss = PlainDualPrompt.step, cl.DualPrompt.loss

    def counted(name, function, count):
        return lambda *x, **named: trained.update({name: count(*x)}) or function(*x, **named)

    monkeypatch.setattr(PlainDualPrompt, "step", counted("baseline", step, lambda *x: len(x[2])))
    monkeypatch.setattr(cl.DualPrompt, "loss", counted("ours", loss, lambda *x: len(x[1].labels)))
    for settings in (None, {}):
        case = cases.BenchmarkCase("", torch.device("cpu"), settings)
        cases.time_run(case, 0, workload, Path("images"))
    assert trained == dict.fromkeys(["baseline", "ours"], 2 * TASKS * 2 * workload.epochs)


@pytest.mark.slow
def test_our_study_passes_each_image_once_and_nothing_else_is_spared():
    workload, ours = SIZES["tiny"].study, cases.BenchmarkCase("ours", torch.device("cpu"), {})
    write_images(images := Path("study/images"), workload)
    with counted_passes() as passes:
        for turn in (0, 1, 3, 6):
            frozen.time_study(ours, turn, workload, images)
    assert queries(passes) == len(list(images.rglob("*.png")))
    with counted_passes() as passes:
        for turn in range(2):
            frozen.time_forward(ours, turn, STEP)
    assert queries(passes) == 2 * STEP.batch_size
    assert not Path(".cache").exists()


@pytest.mark.slow
def test_the_command_reports_on_each_case(capsys):
    figures = json.loads(command("bench", "--json", "--size=tiny", "--repeats=1").ok().out)
    assert list(figures["run"]) == ["baseline", "exact", "fast"]
    assert list(figures["flagship"]) == list(figures["host"]) == ["bare", "exact"]
    assert list(figures["loader"]) == ["pillow", "device"]
    assert len(figures["flagship_run"]) == 5 and min(figures["flagship_run"].values()) > 0
    assert len(figures["step"]["exact"]["seconds"]) == 3
    assert all(x["peak_bytes"] > 1e8 for x in figures["run"].values())
    print_benchmark(figures)
    assert f"{figures['speedup']['fast_run']:.2f}" in capsys.readouterr().out


def test_mistakes(cli):
    cli("bench", "--device=cuda").refused("finds no GPU")
    cli("bench", "--repeats=0").refused("--repeats is 0")
    cli("bench", "--jsn").refused("Did you mean '--json'")
