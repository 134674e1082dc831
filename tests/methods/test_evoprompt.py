"""The golden cases were computed with the authors' code."""

from itertools import pairwise

import pytest
import torch

from cl_lightning import Batch, EvoPrompt
from cl_lightning.methods.evoprompt.memory import AccumulatingPrompts, PromptMemory
from tests.evoprompt_helpers import golden_method, set_head, tensors
from tests.helpers import GOLDEN, assert_golden, checkpoint, logged, results
from tests.method_helpers import task


def test_golden_memory_forward(monkeypatch):
    [queries] = tensors("memory_forward", "query")
    prompts = golden_method(monkeypatch, []).memory(queries)
    assert_golden(prompts.movedim(1, 0), GOLDEN["memory_forward"]["outputs"]["prompts"])


def test_golden_prompted_forward(monkeypatch):
    tasks = [task(0, [0, 1]), task(1, [2, 3]), task(2, [4, 5])]
    model = golden_method(monkeypatch, tasks)
    images, labels = tensors("prompted_forward", "images", "labels")
    set_head(model, *tensors("prompted_forward", "head_weight", "head_bias"))
    expected = GOLDEN["prompted_forward"]["outputs"]
    assert_golden(model.query(images), expected["query"])
    assert_golden(model.backbone(images), expected["plain_feature"])
    assert_golden(model.features(images), expected["feature"])
    assert_golden(model(images), expected["logits"])
    batch = Batch(images, labels, torch.ones(8), 8)
    assert_golden(model.stages(tasks[1])[0].loss(batch).mean(), expected["loss"])

    model.limits_loss_to_task = False
    unmasked = torch.nn.functional.cross_entropy(torch.tensor(expected["logits"]), labels)
    assert_golden(model.stages(tasks[1])[0].loss(batch).mean(), unmasked.item())


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_golden_domain_inference(monkeypatch, reduce):
    domains = [task(index, [0, 1, 2], "domain") for index in range(2)]
    model = golden_method(monkeypatch, domains, domain_reduce=reduce)
    [logits] = tensors("domain_inference", "logits")
    probabilities = model.class_logits(logits[:, :6]).softmax(1)
    assert_golden(probabilities, GOLDEN["domain_inference"]["outputs"][reduce])


def test_a_domain_trains_its_own_rows(monkeypatch):
    domains = [task(index, [0, 1, 2], "domain") for index in range(2)]
    model = golden_method(monkeypatch, domains)
    [images] = tensors("prompted_forward", "images")
    labels = torch.arange(8) % 3
    loss = model.stages(domains[1])[0].loss(Batch(images, labels, torch.ones(8), 8))
    expected = -model.row_logits(images)[:, 3:].log_softmax(1)[range(8), labels]
    torch.testing.assert_close(loss, expected)


@pytest.mark.slow
@pytest.mark.parametrize(("length", "count"), [(5, 1_038_536), (2, 596_168)])
def test_size_and_token_counts_on_vit_b(length, count):
    model = EvoPrompt("vit_base_patch16_224:random", prompt_length=length)
    for index in range(10):
        model.begin_task(task(index, range(20 * index, 20 * index + 20)))
        assert sum(x.numel() for x in model.memory.parameters()) == 12 * 16 * 768 * (1 + length)
    outside_backbone = [x for name, x in model.named_parameters() if "backbone" not in name]
    assert sum(x.numel() for x in outside_backbone) == count

    seen = []
    for block in model.backbone.vit.blocks:
        block.norm1.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].shape[1]))
    model(torch.rand(1, 3, 224, 224))
    assert seen == [197] * 12 + [197 + block * length for block in range(1, 13)]


def test_memory_starts_like_linear_layers_and_scales_with_the_query():
    torch.manual_seed(0)
    memory, queries = PromptMemory(3, 64, 16, 2), torch.randn(4, 64)
    assert memory.keys.abs().max().item() == pytest.approx(1 / 8, rel=0.01)
    assert memory.values.abs().max().item() == pytest.approx(1 / 4, rel=0.01)
    for scale in (0.0, 0.3, 7.0):
        torch.testing.assert_close(memory(scale * queries), scale * memory(queries))


def test_prompts_keep_the_precision_of_the_tokens():
    attachment = AccumulatingPrompts(torch.ones(1, 2, 3, 4, dtype=torch.bfloat16).unbind(1))
    assert attachment.tokens(1, torch.ones(1, 5, 4)).dtype == torch.float32


def test_invariants_over_a_real_run(cli, config):
    cli("fit", "--config", config).ok()
    states = [checkpoint(name=f"task-00{number}.ckpt")["state_dict"] for number in (1, 2, 3)]
    assert not any(key.startswith("backbone") for key in states[-1])
    for index, (before, after) in enumerate(pairwise(states)):
        for key in before:
            if key.startswith("head."):
                assert torch.equal(before[key], after[key])
            if key.endswith("attribution"):
                assert (after[key] >= before[key]).all()
                assert (after[key] > before[key]).any()
        for part in ("keys", "values"):
            # The reference is a copy of the last fused memory, which training did not touch.
            assert torch.equal(
                after[f"callbacks.fusion.reference_{part}"], before[f"memory.{part}"]
            )
            assert not torch.equal(after[f"memory.{part}"], before[f"memory.{part}"])
        old = 2 * (index + 1)
        assert torch.equal(
            after["callbacks.cci.prototypes"][:old], before["callbacks.cci.prototypes"]
        )
    memory = 6 * 16 * 32 * 3
    assert results()["diagnostics"] == {"memory_parameters": memory}
    assert results()["trainable_parameters"] == memory + 2 * 33


@pytest.mark.slow
def test_every_switch_changes_the_result(cli, config):
    switches = {
        "none": [],
        "align": ["--model.callbacks.fusion.align=false"],
        "attribution": ["--model.callbacks.fusion.attribution=false"],
        "fusion": ["--model.callbacks.fusion=null"],
        "cci": ["--model.callbacks.cci=null"],
        "train_mask": ["--model.train_mask=false"],
        "head_lr": ["--model.head_lr=0.1"],
        "clip_norm": ["--model.clip_norm=null"],
    }
    memories = set()
    for name, flags in switches.items():
        short = ["--data.num_tasks=2", "--model.epochs=1", f"--trainer.default_root_dir={name}"]
        cli("fit", "--config", config, *short, *flags).ok()
        memories.add(checkpoint(name)["state_dict"]["memory.values"].numpy().tobytes())
    assert len(memories) == len(switches)
    assert not any("fusion" in key for key in checkpoint("fusion")["state_dict"])
    assert not any("cci" in key for key in checkpoint("cci")["state_dict"])


def test_the_first_task_can_have_its_own_epochs(cli, config):
    cli("fit", "--config", config, "--model.first_task_epochs=3", "--model.epochs=1").ok()
    assert [task for _, task, _ in logged("train/epoch")] == [1, 1, 1, 2, 3]
