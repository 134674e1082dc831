"""A compiled training step computes what an eager one does, from few graphs."""

import pytest
import torch
from torch._dynamo.utils import counters

import cl_lightning as cl
from cl_lightning.backbone.compiler import BlockCompiler
from cl_lightning.backbone.loading.names import load_backbone
from cl_lightning.backbone.low_precision import CastWeight
from tests.helpers import checkpoint
from tests.speed_helpers import flags_of


@pytest.fixture(autouse=True)
def no_graphs():
    torch.compiler.reset()
    counters.clear()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "precision"),
    [(cl.EvoPrompt, "bf16-mixed"), (cl.DualPrompt, "32-true"), (cl.MEAT, "32-true")],
)
def test_a_compiled_run_learns_what_an_eager_one_does(cli, config, method, precision):
    fit = ["fit", "--config", config, *flags_of(method), f"--trainer.precision={precision}"]
    fit += ["--data.num_tasks=1"]
    cli(*fit, "--trainer.default_root_dir=eager").ok()
    assert not counters["stats"]["unique_graphs"]
    cli(*fit, "--trainer.compile=eager").ok()
    assert counters["stats"]["unique_graphs"]
    assert not counters["graph_break"]
    states = [checkpoint(run)["state_dict"] for run in ("run", "eager")]
    torch.testing.assert_close(*states, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_one_graph_serves_all_plain_blocks_and_lengths():
    blocks, compiler = load_backbone("test_vit:random").vit.blocks, BlockCompiler("eager")
    for index, block in enumerate(blocks):
        tokens = torch.randn(3, 10 + index, 64)
        compiled = compiler.run_block(block, index, tokens, cl.Attachment(), slice(None))
        torch.testing.assert_close(compiled, block(tokens))
    assert counters["stats"]["unique_graphs"] == 1


def test_unasked_only_plain_blocks_with_rounded_weights_are_compiled(monkeypatch):
    block, compiler, compiled = load_backbone("test_vit:random").vit.blocks[0], BlockCompiler(), []
    monkeypatch.setattr(compiler, "_run_block", lambda *x: compiled.append(type(x[3])))
    tokens = torch.randn(3, 10, 64)

    @torch.autocast("cpu")
    def run(attachment):
        compiler.run_block(block, 0, tokens, attachment, slice(None))

    run(cl.Attachment())
    for layer in (block.attn.qkv, block.attn.proj, block.mlp.fc1, block.mlp.fc2):
        layer.rounded = CastWeight(layer.weight, torch.bfloat16)
    run(cl.FiLM())
    assert not compiled
    run(cl.Attachment())
    assert len(compiled) == 1


def test_a_cpu_compiles_nothing_unasked():
    compiler = BlockCompiler()
    compiler.start_if_it_pays(load_backbone("test_vit:random"), steps=10**6)
    assert compiler.backend is None
