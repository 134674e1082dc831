import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

import cl_lightning as cl
from cl_lightning.contract.job import probe_images
from cl_lightning.contract.tiny import write_colours
from cl_lightning.methods.adapromptcl.grouping import ordered, without
from cl_lightning.runs.plan import RunState
from cl_lightning.trainer.recorder import Recorder
from tests.forking import forked, on_two_ranks
from tests.grouping_helpers import ADAPROMPT, GROUPING_CASES, unit, walk
from tests.helpers import assert_same_run, checkpoint, logged, results
from tests.method_helpers import GivenBoundary, task
from tests.task_helpers import fit

OVERSPLIT = unit(GROUPING_CASES["oversplit_then_refine"]["vectors"])


def copied(entry):
    return {name: tensor.detach().clone() for name, tensor in entry.items()}


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


@torch.no_grad()
def warm_up_to(method, vector):
    """Begin a task whose warm-up ends at `vector`, and do the boundary work that follows."""
    index = len(method.tasks)
    method.begin_task(new := task(index, [2 * index, 2 * index + 1]))
    for name in "kv":
        method.bank.warm[name].zero_()[..., : len(vector)] = torch.tensor(vector)
    method.on_stage_end(GivenBoundary(new), "warmup")
    for callback in method.boundary_callbacks:
        callback.on_stage_end(method, GivenBoundary(new), "warmup")


@torch.no_grad()
def train(method):
    for tasks in method.bank.grouping.trained:
        for tensor in method.bank[tasks].values():
            tensor += torch.randn_like(tensor)


def oversplit(vit, tasks, refinement):
    method = cl.AdaPromptCL(str(vit), callbacks={"refinement": refinement})
    method.backbone.set_image_size(16)
    for vector in OVERSPLIT[:tasks]:
        warm_up_to(method, vector)
        train(method)
    return method


def test_new_entries_start_as_copies_and_a_refinement_retrieves_the_reserved_one(vit):
    method = oversplit(vit, 3, cl.GroupRefinement(kmeans_runs=20))
    bank = method.bank
    before = {x: copied(bank[x]) for x in (*bank.grouping.groups, *bank.grouping.reserved)}
    assert (1, 2) in bank.grouping.reserved
    warm_up_to(method, OVERSPLIT[3])
    assert bank.grouping.groups == ((0, 3), (1, 2))
    before[()] = bank[()]
    assert all(same(bank[x], before[without(x, 3)]) for x in bank.grouping.trained)
    assert len({x.data_ptr() for x in bank.parameters()}) == len(list(bank.parameters()))
    train(method)
    assert all(same(bank[x], before[x]) for x in before)


def test_prospective_entries_never_serve(vit):
    method = oversplit(vit, 3, cl.GroupRefinement(kmeans_runs=20))
    logits = method(probe_images())
    assert method.bank.grouping.reserved
    for tasks in method.bank.grouping.reserved:
        method.bank[tasks] = {name: x + 5 for name, x in method.bank[tasks].items()}
    assert torch.equal(method(probe_images()), logits)


def test_no_refine_holds_active_entries_only(vit):
    for tasks in range(1, 5):
        bank = oversplit(vit, tasks, None).bank
        assert len(bank) == len(bank.grouping.groups)
    assert bank.grouping.groups == ((0, 2), (1,), (3,))


def test_a_task_that_joins_a_group_goes_on_from_its_entry(vit):
    method = oversplit(vit, 2, None)
    before = copied(method.bank[(0,)])
    warm_up_to(method, OVERSPLIT[2])
    assert same(method.bank[(0, 2)], before)


def test_avg_merge_groups_alike_but_averages_the_prompts(vit):
    method = oversplit(vit, 3, cl.GroupRefinement(kmeans_runs=20, merge="average"))
    bank = method.bank
    first, second = copied(bank[(0, 2)]), copied(bank[(1,)])
    warm_up_to(method, OVERSPLIT[3])
    assert (bank.grouping.groups, len(bank)) == (((0, 3), (1, 2)), 2)
    assert same(bank[(0, 3)], first)
    torch.testing.assert_close(copied(bank[(1, 2)]), {x: (first[x] + second[x]) / 2 for x in first})
    assert bank.grouping.trained == ((0, 3),)
    assert [x.epochs for x in method.stages(method.tasks[-1])] == [20, 5, 0]


def test_loading_restores_the_grouping_and_the_next_decision(vit):
    saved = oversplit(vit, 3, cl.GroupRefinement(kmeans_runs=20))
    loaded = oversplit(vit, 0, cl.GroupRefinement(kmeans_runs=20))
    for begun in saved.tasks:
        loaded.begin_task(begun)
    loaded.load_learned_state(saved.learned_state())
    assert loaded.bank.grouping == saved.bank.grouping
    for method in (saved, loaded):
        torch.manual_seed(0)
        warm_up_to(method, OVERSPLIT[3])
    torch.testing.assert_close(loaded.learned_state(), saved.learned_state(), atol=0, rtol=0)


def test_each_image_trains_only_the_entry_that_it_draws(vit):
    method = oversplit(vit, 3, cl.GroupRefinement(kmeans_runs=20))
    sets, stage = method.bank.grouping.trained, method.stages(method.tasks[-1])[1]
    method.set_stage(stage)

    def moved(count):
        method.zero_grad()
        batch = cl.Batch(probe_images()[:count], torch.full((count,), 4), torch.ones(count), count)
        stage.loss(batch).sum().backward()
        return sum(bool(method.bank[x]["key"].grad.any()) for x in sets)

    torch.manual_seed(0)
    assert (moved(1), moved(12), len(sets)) == (1, 3, 3)


def test_one_group_predicts_like_a_vpt_prefix(vit):
    method = oversplit(vit, 1, None)
    vpt = cl.VPT(str(vit))
    vpt.begin_task(method.tasks[0])
    vpt.head.load_state_dict(method.head.state_dict())
    vpt.prompt.load_state_dict({x: method.bank[(0,)][x] for x in "kv"})
    torch.testing.assert_close(vpt(probe_images()), method(probe_images()))


class Starts(Callback):
    """Notes the head and the warm-up's prompt at the start of every stage."""

    def __init__(self):
        self.seen = {}

    def on_train_start(self, trainer, method):
        prompt = torch.stack([method.bank.warm["k"], method.bank.warm["v"]]).detach()
        head, s = torch.cat(list(method.head.weights)).detach(), method.bank.representations.clone()
        self.seen[len(method.tasks) - 1, method.stage.name] = head, prompt, s


def test_warm_ups_start_alike_and_the_head_starts_again(vit, colours, tmp_path):
    starts = Starts()
    # With another callback that sets the head, H must be what that one leaves.
    arguments = ADAPROMPT | {"radius": 0.001, "callbacks": {"cci": cl.CompositionalInit()}}
    method, _ = fit(cl.AdaPromptCL, arguments, vit, colours, tmp_path / "run", [starts])
    later = [(t, name) for t in (1, 2) for name in ("warmup", "train", "train_again")]
    assert list(starts.seen) == [(0, "warmup"), *later]
    for t in range(3):
        head, prompt, s = starts.seen[t, "warmup"]
        assert torch.equal(prompt, method.first_prompt)
        assert torch.equal(s[:t], method.bank.representations[:t])
        assert torch.equal(head[: 2 * t], torch.cat(list(method.head.weights))[: 2 * t])
        assert not torch.equal(head[2 * t :], method.head.weights[t])
        for name in ("train", "train_again") if t else ():
            assert torch.equal(starts.seen[t, name][0], head)
    torch.testing.assert_close(method.bank.representations.norm(dim=1), torch.ones(3))


def test_a_batch_mask_leaves_out_the_absent_classes(vit):
    method = cl.VPT(str(vit), train_mask="batch")
    method.begin_task(own := task(0, [0, 1, 2]))
    batch = cl.Batch(probe_images()[:2], torch.tensor([2, 0]), torch.ones(2), 2)
    logits = method(batch.inputs)[:, [0, 2]]
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor([1, 0]), reduction="none")
    torch.testing.assert_close(method.loss(batch, own), expected)


def refining_radius(s):
    """Find a radius, with room on both sides, at which the last task undoes a greedy split."""

    def refines(limit):
        *earlier, (greedy, state) = walk(s, limit, runs=3, k_offsets=(-1, 1, 2))
        retrieved = {*state.groups} & {*earlier[-1][1].reserved}
        return len(state.groups) < len(greedy.groups) and bool(retrieved)

    distances = np.linalg.norm(s[:, None] - s, axis=2)
    limits = np.linspace(distances[distances > 0].min() / 2, distances.max() / 2, 40)
    good = [refines(limit) for limit in limits]
    return next((limits[i] for i in range(1, 39) if all(good[i - 1 : i + 2])), None)


@pytest.fixture
def refining(cli, config):
    """The arguments of a run whose last task brings a refinement.

    With new classes in each task, the representations do not depend on the grouping. So a run
    without refinement measures them, and the radius can be chosen to suit.
    """
    root = write_colours(Path("twelve"), range(12), train_images=4)
    settings = {k: v for k, v in ADAPROMPT.items() if k != "callbacks"}
    refinement = "--model.callbacks.refinement={kmeans_runs: 3, k_offsets: [-1, 1, 2]}"
    arguments = ["fit", "-c", config, "--model=AdaPromptCL", f"--model={settings}", refinement]
    arguments += [f"--data.root={root}", "--data.num_tasks=6"]
    for seed in range(5, 25):
        trial = [*arguments, f"--seed_everything={seed}"]
        cli(*trial, "--model.radius=1", f"--trainer.default_root_dir=trial{seed}").ok()
        s = checkpoint(f"trial{seed}")["state_dict"]["bank.representations"].double().numpy()
        if radius := refining_radius(s):
            return [*trial, f"--model.radius={radius}"]
    raise AssertionError("No seed gives a stream that can be refined.")


@pytest.mark.slow
def test_the_command_refines_a_greedy_split_and_resumes_across_it(cli, refining, monkeypatch):
    forked(*refining).ok()
    cli(*refining, "--model.callbacks.refinement=null", "--trainer.default_root_dir=greedy").ok()
    found, greedy = results()["diagnostics"], results("greedy")["diagnostics"]
    assert found["num_groups"] == len(found["groups"]) < greedy["num_groups"]
    assert logged("grouping/groups_saved")[-1][2] >= 1
    assert logged("grouping/bank_entries")[-1][2] == found["bank_entries"] > found["num_groups"]
    assert found["bank_bytes"] == found["bank_entries"] * (5 * 2 * 2 + 1) * 32 * 4
    assert logged("grouping/distance_to/task-1")[-1][2] == pytest.approx(
        found["task_distances"][5][0]
    )

    # A group that was only reserved before the last task now serves, with the prompt it had then.
    before, after = cl.load_method("run/task-005.ckpt"), cl.load_method("run")
    [group, *_] = ordered({*after.bank.grouping.groups} & {*before.bank.grouping.reserved})
    assert same(after.bank[group], before.bank[group])
    entry, images = before.bank.stacked([group]), probe_images()
    expected = before.prompted(images, entry, torch.zeros(len(images), dtype=torch.long))
    assert torch.equal(after.task_features(images, after.tasks[group[0]]), expected)

    save = Recorder.save

    def save_and_copy(recorder, stored, *names):
        save(recorder, stored, *names)
        state = RunState(**stored["run_state"])
        if state.task == 5 and state.step in ("after:warmup", "fit:train") and not state.epoch:
            shutil.copytree("whole", state.step.replace(":", "-"))

    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "save", save_and_copy)
        cli(*refining, "--trainer.default_root_dir=whole").ok()
    for folder in ("after-warmup", "fit-train"):
        cli(*refining, f"--trainer.default_root_dir={folder}").ok()
        assert_same_run(folder, "run")

    on_two_ranks(*refining, "--trainer.default_root_dir=two").ok()
    assert results("two")["diagnostics"]["groups"] == found["groups"]
