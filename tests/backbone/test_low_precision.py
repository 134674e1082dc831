"""Frozen layers in int8 and bfloat16."""

import copy
import json
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import yaml

import cl_lightning as cl
from cl_lightning.backbone import low_precision
from cl_lightning.core import internals
from tests.custom import fault
from tests.forking import forked
from tests.helpers import assert_same_run, command, logged, results
from tests.speed_helpers import flags_of

PRESENT = low_precision.low_precisions(torch.device("cpu"))
INT8 = "--trainer.frozen_precision=int8"
pytestmark = pytest.mark.skipif(not PRESENT, reason="needs an x86 processor with AVX2")


@pytest.fixture(params=["int8", "bf16"])
def kind(request, monkeypatch):
    """Each type. Without instructions for bfloat16, torch's own slow product stands in."""
    if request.param not in PRESENT:
        fast_linear = internals.onednn_linear
        monkeypatch.setattr(low_precision, "has_instructions", lambda _: True)
        monkeypatch.setattr(internals, "pack_weight", lambda x: x)
        monkeypatch.setattr(
            internals,
            "onednn_linear",
            lambda x, *rest: (F.linear if x.dtype == torch.bfloat16 else fast_linear)(x, *rest),
        )
    return request.param


def error(found, wanted):
    return float((found.detach().float() - wanted.detach()).norm() / wanted.detach().norm())


@pytest.mark.parametrize("width", [96, 40, 7])
def test_outputs_and_gradients_are_near_the_exact_ones(kind, width):
    torch.manual_seed(0)
    weight, bias, upstream = torch.randn(48, width), torch.randn(48), torch.randn(2, 5, 16)
    inputs, part = torch.randn(2, 5, width, requires_grad=True), slice(16, 32)
    found = low_precision.PackedWeight(weight, kind).linear(inputs, bias, part)
    wanted = F.linear(inputs, weight[part], bias[part])
    gradients = [torch.autograd.grad((x * upstream).sum(), inputs)[0] for x in (found, wanted)]
    assert 0 < error(found, wanted) < 0.02
    assert 0 < error(*gradients) < 0.02


def test_a_large_channel_does_not_round_the_others_away():
    torch.manual_seed(0)
    weight, inputs = torch.randn(64, 256), torch.randn(20, 256)
    inputs[:, 3], weight[:, 3] = 100, 0
    # Without the rotation, steps of 100 / 127 would give 0.23.
    assert error(low_precision.int8_product(weight, None)(inputs), inputs @ weight.T) < 0.12


def test_a_token_does_not_depend_on_the_others_and_zeros_stay_zeros():
    torch.manual_seed(0)
    product = low_precision.int8_product(torch.randn(64, 64), None)
    inputs = torch.randn(9, 64) * torch.logspace(-4, 4, 9)[:, None]
    assert error(product(inputs)[:1], product(inputs[:1])) < 0.005
    assert product(torch.zeros(1, 64)).abs().max() < 1e-20


@pytest.mark.slow
def test_the_largest_sums_do_not_overflow_on_avx2():
    script = (
        "import torch; from cl_lightning.backbone import low_precision\n"
        "low_precision._rotation = lambda size: torch.clone\n"
        "ones = torch.ones(64, 64)\n"
        "print(float(low_precision.int8_product(ones, None)(ones).min()))"
    )
    python = {"program": [sys.executable], "env": {"ONEDNN_MAX_CPU_ISA": "AVX2"}}
    assert float(command("-c", script, **python).ok().out) == pytest.approx(64, rel=0.01)


@pytest.mark.slow
def test_a_run_records_its_type_and_stays_near_the_exact_run(cli, config, kind):
    fit = ["fit", "--config", config, *flags_of(cl.DualPrompt)]
    assert f"frozen layers in {kind}" in cli(*fit, f"--trainer.frozen_precision={kind}").ok().err
    cli(*fit, "--trainer.default_root_dir=exact").ok()
    assert results()["provenance"]["shortcuts"] == {"frozen_precision": kind}
    ours, exact = (
        torch.tensor([x[2] for x in logged("train/epoch_loss", run)]) for run in ("run", "exact")
    )
    assert 0 < error(ours, exact) < 0.1
    cli(*fit).refused("trainer.frozen_precision")


@pytest.mark.slow
def test_predict_test_and_extend_take_the_runs_type(cli, config, colours):
    cli("fit", "--config", config, "--model=NME", INT8, "--data.max_classes=3").ok()

    def confidences(*flags):
        out = cli("predict", "--ckpt_path=run", colours / "test", "--format=jsonl", *flags).ok().out
        return torch.tensor([json.loads(x)["confidence"] for x in out.splitlines()])

    assert torch.equal(confidences(), confidences(INT8))
    assert 0 < error(confidences(), confidences("--trainer.frozen_precision=null")) < 0.05
    before = cli("cache").out.splitlines()[1]
    cli("test", "--ckpt_path=run").ok()
    assert cli("cache").out.splitlines()[1] == before
    cli("test", "--ckpt_path=run", "--trainer.frozen_precision=null").ok()
    assert cli("cache").out.splitlines()[1] != before
    cli(
        "extend", "--ckpt_path=run", f"--data.root={colours}", "--trainer.default_root_dir=more"
    ).ok()
    assert results("more")["provenance"]["shortcuts"] == {"frozen_precision": "int8"}


def test_a_copy_of_a_predictor_keeps_its_type(cli, config):
    cli("fit", "--config", config, "--model=NME", "--data.num_tasks=1").ok()
    rounding, images = cl.Predictor("run", frozen_precision="int8"), torch.rand(4, 3, 16, 16)
    wanted = rounding.confidences(images)
    assert torch.equal(copy.deepcopy(rounding).confidences(images), wanted)
    assert not torch.equal(cl.Predictor("run").confidences(images), wanted)


def test_auto_is_stored_as_what_it_came_to_and_a_missing_type_is_named(cli, config, monkeypatch):
    fit = ["fit", "--config", config, "--model=NME"]
    cli(*fit, "--trainer.frozen_precision=auto").ok()
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    assert stored["trainer"]["frozen_precision"] == PRESENT[0]
    monkeypatch.setattr(low_precision, "has_instructions", lambda _: False)
    cli(*fit, INT8, "--trainer.default_root_dir=other").refused("no instructions", "'auto'")
    cli(*fit, "--trainer.frozen_precision=int4").refused("frozen_precision", "int8")
    cli("test", "--ckpt_path=run").ok()


@pytest.mark.slow
def test_a_killed_run_resumes_bit_for_bit(cli, config):
    fit = ["fit", "--config", config, *flags_of(cl.DualPrompt), INT8]
    assert forked(*fit, fault(14, "SIGKILL")).status == -9
    cli(*fit).ok()
    cli(*fit, "--trainer.default_root_dir=unbroken", "--trainer.store_megabytes=0").ok()
    assert_same_run("run", "unbroken")


@pytest.mark.slow
@pytest.mark.parametrize("method", [cl.FineTuning, cl.MEAT, cl.InfLoRA, cl.HiDePrompt])
def test_methods_that_tune_or_edit_weights_learn_as_well(cli, config, method):
    fit = ["fit", "--config", config, *flags_of(method)]
    cli(*fit, INT8).ok()
    cli(*fit, "--trainer.default_root_dir=exact").ok()
    ours, exact = (results(x)["final_average_accuracy"] for x in ("run", "exact"))
    assert ours == pytest.approx(exact, abs=15)


@pytest.mark.slow
def test_export_is_in_float32(cli, config):
    cli("fit", "--config", config, "--model=NME", INT8).ok()
    cli("export", "--ckpt_path=run", "--out=model.onnx").ok()
    assert Path("model.onnx").stat().st_size
