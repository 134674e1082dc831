"""What MEAT and its baselines share, and each baseline's invariants."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch import Callback
from PIL import Image

import cl_lightning as cl
from cl_lightning.contract.job import probe_images
from cl_lightning.contract.probes import ParameterWatch
from cl_lightning.contract.tiny import write_colours
from cl_lightning.core.seeding import reseed
from cl_lightning.methods.per_task.hat import hard_attention as hat
from cl_lightning.methods.per_task.lwf import distillation
from cl_lightning.methods.per_task.piggyback import threshold_mask
from cl_lightning.nn.mixing import mix
from tests.helpers import assert_golden, results
from tests.method_helpers import task
from tests.task_helpers import TASK_METHODS, case, fit

#: What the third task may change, beside its own head.
CHANGES = {
    cl.MEAT: r"scratch\.(tokens|fc1|fc2)_\d",
    cl.Classifier: r"$^",
    cl.Individual: r"copies\.2\..*",
    cl.TaskFineTuning: r"backbone\..*",
    cl.LwF: r"backbone\..*|head\..*|own_classifier\..*",
    cl.Piggyback: r"scratch\..*/(qkv|proj|fc1|fc2)/weight",
    cl.AdaptorBert: r"adapters\.2\..*|norms\.2\..*",
    cl.HAT: r"embeddings\.2|backbone\.vit\.(norm|blocks)(?!.*(qkv|fc1)\.bias).*",
}
FORGETS = (cl.TaskFineTuning, cl.LwF, cl.HAT)


def learn(method, vit, colours, folder, callbacks=(), **changes):
    arguments = TASK_METHODS[method] | changes
    return fit(method, arguments, vit, colours, Path(folder), callbacks, scenario="task")[0]


def begun(method, vit, tasks=1, **arguments):
    built = method(str(vit), **arguments)
    for index in range(tasks):
        built.begin_task(task(index, [2 * index, 2 * index + 1], "task"))
    return built


@pytest.mark.slow
@pytest.mark.parametrize("method", TASK_METHODS, ids=lambda x: x.__name__)
def test_what_changes_what_is_forgotten_and_what_is_saved(method, vit, colours):
    watch, images = ParameterWatch(), probe_images()
    trained = learn(method, vit, colours, "run", [watch])
    own_head = {"head.weights.2", "head.biases.2"}
    changed = watch.stages[-1][1]
    assert own_head <= changed
    assert [x for x in changed - own_head if not re.fullmatch(CHANGES[method], x)] == []
    assert bool(changed - own_head) == (method is not cl.Classifier)

    loaded, early = cl.load_method("run"), cl.load_method("run/task-001.ckpt")
    for each in trained.tasks:
        assert torch.equal(loaded.predict(images, each.name), trained.predict(images, each))
    kept = torch.equal(early.predict(images, "task-1"), loaded.predict(images, "task-1")[:, :2])
    assert kept == (method not in FORGETS)

    growth = sum(x.numel() for x in loaded.learned_state().values())
    growth -= sum(x.numel() for x in early.learned_state().values()) + 2 * 2 * 33
    backbone = sum(x.numel() for x in loaded.backbone.parameters())
    per_task = {
        cl.MEAT: 6 * (16 + 2 * 32 * 128) // 8,
        cl.Individual: backbone,
        cl.Piggyback: (6 * 12 * 32 * 32 + 32 * 48) // 8,
        cl.AdaptorBert: 6 * (2 * 4 * 32 + 4 + 32) + 13 * 64,
        cl.HAT: 6 * 32,
    }
    assert growth == 2 * per_task.get(method, 0)


@pytest.mark.parametrize("method", TASK_METHODS, ids=lambda x: x.__name__)
def test_old_heads_get_a_gradient_in_lwf_only(method, vit):
    built = begun(method, vit, tasks=2).requires_grad_()
    with torch.no_grad():
        built.backbone.vit.norm.bias += 0.1  # LwF's student departs from its teacher.
    batch = cl.Batch(probe_images(), torch.full((12, 2), 0.5), torch.ones(12), 12)
    built.loss(batch, built.tasks[1]).sum().backward()
    assert (built.head.weights[0].grad is not None) == (method is cl.LwF)


def test_prediction_needs_a_known_task(vit):
    method = begun(cl.Classifier, vit, tasks=2)
    logits = method(probe_images(), "t1")
    assert logits.isfinite().all(0).tolist() == [False, False, True, True]
    with pytest.raises(cl.UserError, match=r"no task 't2x'.*t0, t1"):
        method.predict(probe_images(), "t2x")
    with pytest.raises(cl.UserError, match=r"must be told the task.*t0, t1"):
        method(probe_images())


def test_wrong_streams_and_unknown_tasks_are_refused_before_training(cli, config):
    cli("fit", "-c", config, "--model=MEAT").refused(
        "MEAT cannot learn a class-incremental", "task"
    )
    done = cli("fit", "-c", "meat_deit_tiny", "--model.backbone=deit-tiny:random",
               "--data.task_order=[cub, aircaft]")  # fmt: skip
    done.refused("unknown task 'aircaft'", "Did you mean 'aircraft'")
    assert not Path("run").exists()
    assert not Path("runs").exists()


def test_only_weight_matrices_decay_and_masks_have_their_own_rate(vit):
    def settings(method):
        [stage] = method.stages(method.tasks[0])
        names = {id(x): name for name, x in method.named_parameters()}
        groups = stage.build_optimizer().param_groups
        return {names[id(x)]: (y["lr"], y["weight_decay"]) for y in groups for x in y["params"]}

    found = settings(begun(cl.HAT, vit, lr=0.1, mask_lr=0.3, head_lr=0.2))
    assert found["head.weights.0"] == (0.2, 0.05)
    assert found["embeddings.0"] == (0.3, 0)
    for name in ("patch_embed.proj.weight", "blocks.0.attn.qkv.weight"):
        assert found[f"backbone.vit.{name}"] == (0.1, 0.05)
    for name in ("cls_token", "pos_embed", "norm.weight", "blocks.0.mlp.fc1.bias"):
        assert found[f"backbone.vit.{name}"] == (0.1, 0)
    assert settings(begun(cl.MEAT, vit))["scratch.fc1_0"] == (0.025, 0)
    assert settings(begun(cl.Piggyback, vit))["scratch.vit/blocks/0/mlp/fc1/weight"] == (1.25e-4, 0)


def test_stochastic_depth_acts_on_the_frozen_backbone_in_training_only(vit):
    method, images = begun(cl.Classifier, vit, stochastic_depth=0.5), probe_images()
    rates = [block.drop_path2.drop_prob for block in method.backbone.vit.blocks]
    assert rates == pytest.approx([0, 0.1, 0.2, 0.3, 0.4, 0.5])
    plain = cl.NME(str(vit)).backbone(images)
    assert torch.equal(method.backbone(images), plain)
    method.set_stage(method.stages(method.tasks[0])[0])
    assert not torch.equal(method.backbone(images), plain)


@pytest.mark.parametrize("size", [1, 5, 6])
@pytest.mark.parametrize("alphas", [(0.8, 0), (0, 1)])
def test_mixed_targets_match_the_mixed_pixels(size, alphas):
    labels = torch.arange(size) % 3
    images = F.one_hot(labels, 3).float()[:, :, None, None].repeat(1, 1, 16, 16)
    original = images.clone()
    reseed(1)
    mixed, targets = mix(images, labels, 3, *alphas)
    torch.testing.assert_close(mixed.mean((2, 3)), targets)
    assert torch.equal(images, original)
    assert size == 1 or targets.max(1).values.min() < 1


@pytest.mark.slow
def test_the_recipe_resumes_exactly_with_workers(cli, config):
    recipe = "{rand_augment: rand-m9-mstd0.5-inc1, erasing: 0.25, repeats: 3}"
    flags = ["--model=MEAT", "--model.epochs=3", "--model.warmup_epochs=1", "--data.scenario=task"]
    flags += [f"--data.augmentation={recipe}", "--data.drop_last=true"]
    cli("fit", "-c", config, *flags).ok()
    Path("again").mkdir()
    Path("again/last.ckpt").write_bytes(Path("run/task-001.ckpt").read_bytes())
    cli(
        "fit", "-c", config, *flags, "--data.num_workers=1", "--trainer.default_root_dir=again"
    ).ok()
    first, second = (cl.load_method(x).learned_state() for x in ("run", "again"))
    torch.testing.assert_close(first, second, atol=0, rtol=0)


@pytest.mark.slow
def test_finetuning_starts_as_individual_and_lwf_without_weight_is_finetuning(vit, colours):
    individual = learn(cl.Individual, vit, colours, "individual")
    tuned = learn(cl.TaskFineTuning, vit, colours, "tuned")
    first = cl.load_method("tuned/task-001.ckpt").backbone.tunable()
    torch.testing.assert_close(
        individual.copies[individual.tasks[0]].tensors(), first, atol=0, rtol=0
    )
    individual.begin_task(task(3, [6, 7], "task"))
    pretrained = cl.NME(str(vit)).backbone.tunable()
    torch.testing.assert_close(
        individual.copies[individual.tasks[3]].tensors(), pretrained, atol=0, rtol=0
    )
    lwf = learn(cl.LwF, vit, colours, "lwf", distillation_weight=0.0)
    torch.testing.assert_close(lwf.backbone.state_dict(), tuned.backbone.state_dict())


def test_lwf_loss_is_golden():
    given, expected = case("lwf_loss")
    for temperature in (1, 2):
        pairs = zip(given.student, given.teacher, strict=False)
        old = sum(distillation(new, old, temperature).mean() for new, old in pairs)
        total = F.cross_entropy(given.student[2], given.labels) + 2 * old
        assert_golden(total, expected[f"total_T{temperature}"])


def test_lwf_pulls_on_nothing_while_the_student_is_the_teacher(vit):
    images, targets = probe_images(), torch.full((12, 2), 0.5)
    method = begun(cl.LwF, vit, tasks=2, stochastic_depth=0.0)
    second = method.tasks[1]
    method.set_stage(method.stages(second)[0])
    extra = method.loss(cl.Batch(images, targets, torch.ones(12), 12), second)
    extra = (extra - method.cross_entropy(method.backbone(images), targets, second)).mean()
    features = method.backbone(images)
    heads = [method.head.block_logits(features, 0), F.linear(features, *method.backbone.classifier)]
    torch.testing.assert_close(extra, 2 * sum(F.cross_entropy(x, x.softmax(1)) for x in heads))
    extra.backward()
    assert max(x.grad.abs().max() for x in method.stage.parameters) < 1e-4
    assert method.backbone.training


def test_piggyback_starts_plain_and_passes_the_gradient_straight_through(vit):
    method, images = begun(cl.Piggyback, vit), probe_images()
    assert torch.equal(method.adapted(images, method.tasks[0]), method.backbone(images))
    assert threshold_mask(torch.tensor([0.005, 0.0051, -1]), 0.005).tolist() == [0, 1, 0]
    method.requires_grad_()
    method.adapted(images, method.tasks[0])[:, 0].sum().backward()
    for name, weight in method.matrices().items():
        torch.testing.assert_close(method.scratch.tensors()[name].grad, weight * weight.grad)


def test_an_adapter_without_its_way_up_changes_nothing(vit):
    method, images = begun(cl.AdaptorBert, vit), probe_images()
    tensors = method.adapters[method.tasks[0]].tensors()
    assert not torch.equal(method.adapted(images, method.tasks[0]), method.backbone(images))
    for block in range(6):
        tensors[f"{block}.up.weight"].zero_()
    assert torch.equal(method.adapted(images, method.tasks[0]), method.backbone(images))


def test_hat_loss_is_golden():
    given, expected = case("hat_loss")
    gates = hat.gates(given.embeddings, given.s)
    penalty = hat.capacity_used(gates, given.cumulative)
    assert_golden(penalty, expected["reg"])
    assert_golden(hat.capacity_used(gates, torch.zeros(2, 4)), expected["reg_first"])
    assert_golden(
        F.cross_entropy(given.logits, given.labels) + given.c * penalty, expected["total"]
    )
    assert hat.capacity_used(gates, torch.ones(2, 4)) == 0


def test_hat_compensation_gives_the_gradient_of_a_plain_sigmoid():
    embeddings = torch.linspace(-2, 2, 9, dtype=torch.float64, requires_grad=True)
    [annealed] = torch.autograd.grad(hat.gates(embeddings, 5).sum(), embeddings)
    [plain] = torch.autograd.grad(hat.gates(embeddings, 1).sum(), embeddings)
    torch.testing.assert_close(annealed * hat.compensation(embeddings, 5, 400), 400 * plain)


def test_hat_anneals_clamps_and_protects_the_channels_of_old_tasks(vit, colours):
    class Steepness(Callback):
        seen = ()

        def on_train_batch_end(self, trainer, method, *arguments):
            self.seen += (method.s,)

    last = learn(cl.HAT, vit, colours, "run", [steepness := Steepness()], mask_lr=2.0, lr=0.001)
    assert steepness.seen[:4] == pytest.approx([0.0025, 133.335, 266.6675, 0.0025])
    first = cl.load_method("run/task-001.ckpt")
    assert (last.cumulative >= first.cumulative).all()
    assert torch.equal(last.embeddings["0"], first.embeddings["0"])
    assert max(x.abs().max() for x in last.embeddings.values()) == 6
    used = first.cumulative == 1
    before, after = first.backbone.vit, last.backbone.vit
    for block in range(1, 6):
        rows = (before.blocks[block].mlp.fc2.weight != after.blocks[block].mlp.fc2.weight).any(1)
        columns = (before.blocks[block].attn.qkv.weight != after.blocks[block].attn.qkv.weight).any(
            0
        )
        assert torch.equal(rows, ~used[block])
        assert torch.equal(columns, ~used[block - 1])
    assert 0 < used.sum() < used.numel()


@pytest.fixture
def with_imagenet(config, vit):
    """Flags for a stream that starts with 1,000 classes, and 12 images of which the ViT knows 9."""
    write_colours(Path("root/own"), range(2))
    images = (probe_images() * 255).byte()
    backbone = cl.NME(str(vit)).backbone
    labels = F.linear(backbone(images / 255), *backbone.classifier).argmax(1).tolist()
    for label in range(1000):
        Path(f"root/imagenet/val/n{label:08d}").mkdir(parents=True)
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        label = (label + (index < 3)) % 1000
        picture = Image.fromarray(image.permute(1, 2, 0).numpy())
        picture.save(f"root/imagenet/val/n{label:08d}/{index}.png")
    datasets = "[{name: imagenet, source: imagenet, optional: true}, {name: own}]"
    flags = ["--data.source=datasets", f"--data.datasets={datasets}", "--data.root=root"]
    return ["fit", "-c", config, *flags, "--data.scenario=task", "--data.num_tasks=null"]


@pytest.mark.slow
@pytest.mark.parametrize("method", TASK_METHODS, ids=lambda x: x.__name__)
def test_the_backbones_classifier_is_task_zero(cli, with_imagenet, method):
    cli(*with_imagenet, f"--model={method.__name__}", f"--model={TASK_METHODS[method]}").ok()
    assert results()["evaluation_sets"] == ["imagenet", "own"]
    [first, _], [later, _] = results()["accuracy_matrix"]
    assert first == 75
    assert later == 75 or method in FORGETS
    assert "imagenet" in cli("test", "--ckpt_path=run").ok().out


@pytest.mark.slow
def test_task_zero_needs_a_fitting_classifier_and_method(cli, with_imagenet):
    cli(*with_imagenet).refused("EvoPrompt cannot use the backbone's own classifier", "'imagenet'")
    cli(*with_imagenet, "--model=MEAT", "--data.task_order=[own, imagenet]").ok()
    assert results()["tasks"] == ["imagenet", "own"]
    elsewhere = ["--model=MEAT", "--trainer.default_root_dir=other"]
    callback = "--model.callbacks.cci=CompositionalInit"
    cli(*with_imagenet, *elsewhere, callback).refused("no training images for the callbacks cci")
    random = "--model.backbone=deit-tiny:random"
    cli(*with_imagenet, *elsewhere, random).refused("came with no classifier", "data.task_order")
    Path("root/imagenet/val/n00001000").mkdir()
    cli(*with_imagenet, *elsewhere).refused("has 1001 classes", "came with 1000 classes")
    Path("root/imagenet").rename("moved")
    assert "'imagenet' is not there" in cli(*with_imagenet, *elsewhere).ok().err
    assert results("other")["tasks"] == ["own"]
