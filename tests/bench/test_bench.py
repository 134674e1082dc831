"""The benchmark measures what it says. No test looks at a time."""

import json

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import cl_lightning as cl
from cl_lightning.bench.baseline import PlainDualPrompt
from cl_lightning.bench.contenders import step_flop
from cl_lightning.bench.workload import SIZES, TASKS
from cl_lightning.cli.printing import print_benchmark
from tests.helpers import command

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


def test_the_command_gives_the_three_speedups(capsys):
    figures = json.loads(command("bench", "--json", "--size=tiny", "--repeats=1").ok().out)
    step, run = figures["step"], figures["run"]
    assert figures["speedup"] == {
        "exact_step": step["baseline"]["median"] / step["exact"]["median"],
        "exact_run": run["baseline"]["median"] / run["exact"]["median"],
        "fast_run": run["baseline"]["median"] / run["fast"]["median"],
    }
    assert len(step["exact"]["seconds"]) == 3
    assert all(x["peak_bytes"] > 1e8 for x in run.values())
    print_benchmark(figures)
    assert f"{figures['speedup']['fast_run']:.2f}" in capsys.readouterr().out


def test_mistakes(cli):
    cli("bench", "--device=cuda").refused("finds no GPU")
    cli("bench", "--repeats=0").refused("--repeats is 0")
    cli("bench", "--jsn").refused("Did you mean '--json'")
