"""The GPU path, run on the CPU, and the shortcuts of fast.yaml."""

import threading
from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch import Callback
from torch._dynamo.utils import counters
from torch.overrides import TorchFunctionMode

import cl_lightning as cl
from cl_lightning.backbone import vit as vit_module
from cl_lightning.backbone.low_precision import low_precisions
from cl_lightning.methods.evoprompt import fusion
from tests.custom import fault
from tests.helpers import assert_same_run, checkpoint, results
from tests.shipped import SETTINGS
from tests.speed_helpers import HEADLINE, counted_passes, flags_of, queries


def test_the_shortcuts_are_recorded_and_cannot_change_on_resume(cli, config):
    fit = ["fit", "--config", config, *flags_of(cl.DualPrompt)]
    with counted_passes() as passes:
        cli(*fit, "--config=fast", "--trainer.keep_patches=0.5").ok()
    assert queries(passes) == 51 + 30
    shortcuts = {"query_once": True, "keep_patches": 0.5}
    if present := low_precisions(torch.device("cpu")):
        shortcuts["frozen_precision"] = present[0]
    assert results()["provenance"]["shortcuts"] == shortcuts
    assert results()["diagnostics"] == {}
    stored = yaml.safe_load(Path("run/config.yaml").read_text())["trainer"]
    assert shortcuts.items() <= stored.items()
    cli(*fit).refused("trainer.query_once", "trainer.keep_patches")


def test_slow_diagnostics_wait_for_the_last_task_unless_asked_for(cli, config):
    fit = ["fit", "--config", config, *flags_of(cl.DualPrompt)]
    cli(*fit).ok()
    cli(*fit, "--trainer.diagnostics=true", "--trainer.default_root_dir=always").ok()
    always = results("always")["diagnostics_per_task"]
    assert all("true_prompt_accuracy" in x for x in always)
    assert results()["diagnostics_per_task"] == [{}, {}, always[-1]]
    assert results()["accuracy_matrix"] == results("always")["accuracy_matrix"]


@pytest.mark.parametrize(
    ("facts", "flags", "precision"),
    [
        ("avx2 avx512_bf16", [], "bf16-mixed"),
        ("avx2", [], "32-true"),
        ("avx2 avx512_bf16", ["--trainer.precision=32-true"], "32-true"),
    ],
)
def test_fast_takes_bfloat16_only_where_it_is_native(
    cli, config, monkeypatch, facts, flags, precision
):
    monkeypatch.setattr(
        "cl_lightning.backbone.low_precision.has_instructions", facts.split().__contains__
    )
    flags = [*flags, "--trainer.frozen_precision=null"]
    cli("fit", "--config", config, "--config=fast", "--model=NME", *flags).ok()
    assert results()["provenance"]["precision"] == precision
    assert yaml.safe_load(Path("run/config.yaml").read_text())["trainer"]["precision"] == precision


def test_the_one_query_is_that_of_the_plain_image(cli, config, monkeypatch):
    seen = {}
    query = cl.DualPrompt.query

    def recording(self, images):
        found = query(self, images)
        if self.training:
            seen.setdefault((len(self.tasks), self.stage_epoch), set()).update(found[:, 0].tolist())
        return found

    monkeypatch.setattr(cl.DualPrompt, "query", recording)
    cli("fit", "--config", config, *flags_of(cl.DualPrompt), "--trainer.query_once=true").ok()
    assert seen[1, 0] == seen[1, 2] != seen[2, 0]
    assert len(seen[1, 0]) == 17


def test_patches_are_dropped_in_training_but_for_the_last_epoch(cli, config, monkeypatch):
    lengths, run_blocks = [], vit_module.run_blocks

    def recording(blocks, tokens, *rest):
        lengths.append((torch.is_grad_enabled(), tokens.shape[1]))
        return run_blocks(blocks, tokens, *rest)

    monkeypatch.setattr(vit_module, "run_blocks", recording)
    cli("fit", "--config", config, *flags_of(cl.DualPrompt), "--trainer.keep_patches=0.25").ok()
    assert [length for training, length in lengths if training] == ([5] * 6 + [17] * 3) * 3
    assert {length for training, length in lengths if not training} == {17}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([*flags_of(cl.MEAT), "--trainer.keep_patches=0.5"], "MEAT learns something for each"),
        (["--trainer.keep_patches=0"], "trainer.keep_patches is 0"),
        (["--trainer.cache_megabytes=-1"], "trainer.cache_megabytes is -1"),
        (["--trainer.sync_every_n_steps=0"], "trainer.sync_every_n_steps is 0"),
        (["--trainer.compile=quick"], "trainer.compile is 'quick'"),
    ],
)
def test_bad_settings_are_refused(cli, config, flags, words):
    cli("fit", "--config", config, *flags).refused(words)
    assert not Path("run").exists()


def test_reading_the_loss_less_often_changes_nothing_and_still_stops_on_nan(cli, config):
    fit = ["fit", "--config", config, "--trainer.log_every_n_steps=4"]
    rarely = "--trainer.sync_every_n_steps=50"
    cli(*fit, rarely, fault(9, "nan")).refused("loss became nan in task 2", status=1)
    cli(*fit, rarely).ok()
    cli(*fit, "--trainer.default_root_dir=always").ok()
    assert_same_run("run", "always")


class HostTraffic(TorchFunctionMode, Callback):
    """Notes the calls in a step that would wait for a GPU. First and last steps may."""

    WAITS = ("item", "tolist", "cpu", "numpy", "nonzero", "unique", "tensor", "new_tensor")

    def __init__(self):
        super().__init__()
        self.calls, self.steps, self.watching = set(), 0, False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        index = args[1] if name in ("__getitem__", "__setitem__") else ()
        parts = index if isinstance(index, tuple) else (index,)
        masked = any(isinstance(x, list) or getattr(x, "dtype", None) == torch.bool for x in parts)
        waits = name in (*self.WAITS, "__bool__", "__float__", "__int__") or masked
        # An optimiser counts its steps on the host.
        if self.watching and waits and not (name == "item" and id(args[0]) in self.counters):
            self.calls.add(name)
        return function(*args, **kwargs or {})

    def on_train_batch_start(self, trainer, pl_module, batch, index):
        self.counters = {id(x.get("step")) for x in trainer.optimizers[0].state.values()}
        self.watching = 0 < index < trainer.num_training_batches - 1
        self.steps += self.watching

    def on_train_epoch_end(self, trainer, pl_module):
        self.watching = False


@pytest.mark.slow
@pytest.mark.parametrize("method", [*HEADLINE, cl.DualPrompt, cl.L2P, cl.CODAPrompt])
def test_a_step_never_waits_for_the_device(vit, colours, method, monkeypatch):
    watch, load = HostTraffic(), torch.utils.data.dataloader._BaseDataLoaderIter.__next__

    def unwatched(iterator):  # On a GPU, workers do the loading.
        before, watch.watching = watch.watching, False
        batch = load(iterator)
        watch.watching = before
        return batch

    monkeypatch.setattr(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", unwatched)
    model = method(str(vit), **SETTINGS[method]["arguments"])
    data = cl.TaskStreamDataModule(
        root=colours,
        scenario=method.scenarios[0],
        num_tasks=2,
        image_size=16,
        batch_size=6,
        augmentation=cl.Augmentation(min_crop_area=0.5, flip=0.5, color_jitter=0.5, grayscale=0.2),
        augment_on_device=True,
    )
    options = {"sync_every_n_steps": 100, "log_every_n_steps": 0, "precision": "bf16-mixed"}
    trainer = cl.StreamTrainer(logger=False, accelerator="cpu", callbacks=[watch], **options)
    monkeypatch.setattr(cl.ClassifierAlignment, "stages", lambda *_: [])
    monkeypatch.setattr(cl.TaskInference, "stages", lambda *_: [])
    with watch:
        trainer.fit(model, data)
    assert watch.steps > 5
    assert watch.calls == set()


@pytest.mark.slow
def test_later_tasks_compile_nothing_new(cli, config, monkeypatch):
    graphs, begin = [], cl.Method.begin_task

    def counting(self, task):
        graphs.append(counters["stats"]["unique_graphs"])
        begin(self, task)

    fit = ["fit", "--config", config, "--data.num_tasks=6", "--data.batch_size=5"]
    cli(*fit, "--trainer.default_root_dir=eager").ok()
    monkeypatch.setattr(cl.Method, "begin_task", counting)
    cli(*fit, "--trainer.compile=eager").ok()
    assert graphs[0] < graphs[2] == counters["stats"]["unique_graphs"]
    states = [checkpoint(run)["state_dict"] for run in ("run", "eager")]
    torch.testing.assert_close(*states, atol=1e-4, rtol=1e-4)


def test_transport_problems_are_solved_side_by_side(cli, config, monkeypatch):
    cli("fit", "--config", config, "--trainer.default_root_dir=in_turn").ok()
    meeting, align = threading.Barrier(3, timeout=60), fusion.align

    def together(*nodes):
        meeting.wait()
        return align(*nodes)

    monkeypatch.setattr(fusion, "align", together)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    # A frozen pass puts back the number that it has read, and real threads would round otherwise.
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    cli("fit", "--config", config).ok()
    assert_same_run("run", "in_turn")
