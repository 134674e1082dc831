import pytest
import torch

from cl_lightning import HiDePrompt, load_method
from cl_lightning.contract.job import probe_images
from cl_lightning.data.images.decoding import read_image
from cl_lightning.data.images.transforms import make_transform
from cl_lightning.methods.hide_prompt.method import KINDS
from cl_lightning.methods.hide_prompt.within_task import contrastive_loss
from cl_lightning.nn.attachments.block_modules import for_all_images
from tests.helpers import checkpoint, logged, results
from tests.prompt_helpers import HIDE, batch_of, begun, train

BRIEF = [
    *("--model=HiDePrompt", "--model.callbacks.tii={image_epochs: 1, epochs: 1}"),
    *("--model.callbacks.tap.epochs=1", "--model.epochs=1", "--trainer.log_every_n_steps=1"),
]
NO_TII, NO_TAP, NO_CR = (
    f"--model.{x}" for x in ("callbacks.tii=null", "callbacks.tap=null", "contrastive_weight=0")
)


@pytest.fixture(scope="module")
def run(vit, colours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hide")
    return (*train(HiDePrompt, HIDE, vit, colours, folder), folder)


def images_of(folder):
    return torch.stack([make_transform(16, 1)(read_image(x)) for x in folder.iterdir()])


def test_each_stage_changes_only_its_own_part(run):
    _, snapshots, _, _ = run
    rows = {f"head.{part}.{task}" for part in ("weights", "biases") for task in range(3)}
    newest = {name for name in rows if name.endswith("2")}
    assert snapshots.changed(2, "train") == newest | {f"task_modules.tasks.2.{x}" for x in "kv"}
    assert snapshots.changed(2, "align") == rows
    router = {name for name in snapshots.before[2, "router"] if ".router." in name}
    assert snapshots.changed(2, "router_replay") == router
    old = {f"callbacks.tii.router.{name}" for name in rows - newest}
    assert snapshots.changed(2, "router") == router - old


def test_replay_takes_a_step_per_old_class_and_epoch(run):
    steps = run[1].steps
    for stage, size in {"router_replay": 24, "align": 16}.items():
        assert [steps.get((task, stage)) for task in range(3)] == [None, [size] * 6, [size] * 12]


def test_old_prompts_and_statistics_never_change(run):
    model, _, _, folder = run
    early, state = checkpoint(folder, "task-002.ckpt")["state_dict"], model.learned_state()
    kept = [name for name in early if "statistics" in name or "task_modules" in name]
    assert len(kept) == 2 * 5 + 2 * 2
    for name in kept:
        assert torch.equal(state[name][: len(early[name])], early[name]), name
    assert torch.equal(load_method(folder)(probe_images()), model(probe_images()))


@pytest.mark.slow
def test_statistics_describe_unaugmented_images_under_the_stored_prompt(vit, colours, tmp_path):
    callbacks = {
        name: type(x)(statistics="variance", epochs=1) for name, x in HIDE["callbacks"].items()
    }
    callbacks["tii"].init_args["image_epochs"] = 0
    model, _, _ = train(HiDePrompt, HIDE | {"callbacks": callbacks}, vit, colours, tmp_path / "run")
    images = images_of(colours / "train/class03")
    wanted = {"tii": model.backbone(images), "tap": model.task_features(images, model.tasks[1])}
    for name, features in wanted.items():
        torch.testing.assert_close(model.callbacks[name].statistics.means[3], features.mean(0))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_module_starts_as_a_copy_and_is_mixed_once(vit, colours, tmp_path, kind):
    model, snapshots, _ = train(HiDePrompt, HIDE | {"module": kind}, vit, colours, tmp_path / "run")
    start, end = snapshots.before[2, "train"], snapshots.after[2, "train"]
    for name, stored in model.task_modules[2].items():
        first, second, own = (f"task_modules.tasks.{task}.{name}" for task in range(3))
        assert torch.equal(start[own], start[second])
        assert not torch.equal(end[own], start[own])
        torch.testing.assert_close(stored, 0.9 * end[own] + 0.05 * (end[first] + end[second]))


@pytest.mark.parametrize("kind", ["prompt", "lora"])
def test_the_loss_mixes_prompts_only_and_contrasts_with_old_means(vit, kind):
    torch.manual_seed(0)
    model = begun(HiDePrompt(str(vit), module=kind, alpha=0.5, contrastive_tau=8), 2)
    model.log = lambda *_: None
    for tensor in model.task_modules[1].values():
        tensor.normal_()
    statistics, anchors = model.callbacks["tap"].statistics, torch.randn(3, 32)
    statistics.means[:3], statistics.filled[:3] = anchors, True
    model.on_train_start()
    module = model.mixed_module() if kind == "prompt" else model.task_modules[1]
    features = model.backbone(probe_images(), model.attachment(for_all_images(module)))
    wanted = -model.head(features)[:, 2:].log_softmax(1)[:, 1]
    wanted += 0.1 * contrastive_loss(features, anchors, 8)
    torch.testing.assert_close(
        model.loss(batch_of(probe_images(), [3] * 12), model.tasks[1]), wanted
    )


@pytest.mark.parametrize(
    ("arguments", "copied"), [({"alpha": 0}, True), ({"ensemble": False}, False)]
)
def test_without_mixing_the_trained_prompt_is_stored(vit, arguments, copied):
    model = begun(HiDePrompt(str(vit), **arguments), 2)
    first, second = (model.task_modules[task]["k"] for task in (0, 1))
    assert torch.equal(first, second) == copied
    assert torch.equal(model.mixed_module()["k"], second)


def test_the_decomposition_after_each_task(run):
    _, _, stored, folder = run
    first, *_, last = history = stored["diagnostics_per_task"]
    assert (first["h_tii"], first["routing_accuracy"]) == (0, 100)
    assert first["h_tap"] == first["h_wtp"] == first["h_tap_routed"]
    assert last["h_tap"] > last["h_wtp"]
    assert stored["diagnostics"] == last
    assert [x for _, _, x in logged("diagnostics/h_tii", folder)] == [x["h_tii"] for x in history]
    assert (
        logged("diagnostics/prompt_usage/task-3/2", folder)[0][2]
        == last["prompt_usage"]["task-3"][2]
    )


def test_diagnostics_of_misrouted_images_against_plain_formulas(run, colours):
    model = load_method(run[3])
    images, task = images_of(colours / "test/class02"), model.tasks[1]
    routes = torch.tensor([1, 0, 2, 1, 0])
    model.route = lambda queries: routes
    trace = model.trace(images)
    assert trace["logits"].isfinite().all(), "The last argmax must span all classes."
    found = model.diagnose(trace, batch_of(images, [2] * 5), task)
    true = model.head(model.task_features(images, task))
    router = model.callbacks["tii"].router(model.backbone(images))
    wanted = {
        "h_wtp": -true[:, 2:4].log_softmax(1)[:, 0],
        "h_tap": -true.log_softmax(1)[:, 2],
        "h_tap_routed": -model(images).log_softmax(1)[:, 2],
        "h_tii": -router.softmax(1)[:, 2:4].sum(1).log(),
        "routing_accuracy": torch.tensor([100, 0, 0, 100, 0]),
        "true_prompt_accuracy": 100 * (true.argmax(1) == 2),
        "true_task_accuracy": 100 * (true[:, 2] > true[:, 3]),
        "prompt_usage": 100 * torch.eye(3).long()[routes],
    }
    torch.testing.assert_close(found, wanted)
    assert not torch.allclose(found["h_tap"], found["h_tap_routed"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "stages"),
    [
        (["--model.ensemble=false", NO_TII, NO_TAP, NO_CR], "train"),
        ([NO_TII, NO_TAP, NO_CR], "train"),
        ([NO_TAP, NO_CR], "train router router_replay"),
        ([NO_TII, NO_CR], "train align"),
        ([NO_CR], "train router router_replay align"),
        ([], "train router router_replay align"),
    ],
    ids=["naive", "wtp", "wtp+tii", "wtp+tap", "wtp+tii+tap", "all"],
)
def test_the_rows_of_the_ablation_table(cli, config, flags, stages):
    cli("fit", "-c", config, *BRIEF, *flags).ok()
    assert [x[4:] for x in results()["seconds"][1] if x.startswith("fit:")] == stages.split()
    assert ("keys.2" in checkpoint()["state_dict"]) == (NO_TII in flags)
    assert ("h_tii" in results()["diagnostics"]) == (NO_TII not in flags)
    assert bool(logged("train/contrastive")) == (NO_CR not in flags)


def test_a_warm_up_that_never_ends_is_pointed_out(vit, caplog):
    HiDePrompt(str(vit), epochs=6, warmup_epochs=5)
    assert caplog.text == ""
    HiDePrompt(str(vit), epochs=1, warmup_epochs=5)
    assert "ends within warm-up" in caplog.text


def test_bfloat16_keeps_the_state_in_float32(cli, config):
    cli("fit", "-c", config, *BRIEF, "--trainer.precision=bf16-mixed").ok()
    state = checkpoint()["state_dict"].values()
    assert {x.dtype for x in state if x.is_floating_point()} == {torch.float32}
