"""Streams of several data sets, and VTAB's on small files in its layout."""

from collections import Counter
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import seed_everything

from cl_lightning import DatasetSpec, TaskStreamDataModule, UserError
from cl_lightning.config.files import find_config, read_layers
from cl_lightning.contract.tiny import write_colours
from cl_lightning.core.task import class_names_of
from cl_lightning.data.catalog import Sample
from cl_lightning.data.streams import mixing
from cl_lightning.data.streams.cutting import TaskSamples
from tests.forking import forked
from tests.grouping_helpers import GROUPING_CASES
from tests.helpers import logged, results
from tests.layouts import write_vtab


@pytest.fixture(scope="module")
def vtab(tmp_path_factory):
    return write_vtab(tmp_path_factory.mktemp("vtab"), train=40)


@pytest.fixture
def root():
    write_colours(Path("root/warm"), range(2))
    write_colours(Path("root/cold"), range(1, 4))
    return Path("root")


def stream(root, seed=1, **settings):
    seed_everything(seed, verbose=False)
    data = TaskStreamDataModule(**{"source": "datasets", "root": root} | settings)
    data.setup()
    return data.stream.tasks, data.stream.splits()


def bundled(name, root, **settings):
    layers = [layer["data"] for layer in read_layers(find_config(f"data/{name}"))]
    merged = {k: v for layer in layers for k, v in layer.items() if k != "augmentation"}
    return stream(root, **merged | settings)


def keys(samples):
    return {sample.key for sample in samples}


def test_19t_has_940_classes_in_blocks_and_an_order_for_each_seed(vtab):
    task_samples, splits = bundled("vtab_19t", vtab)
    assert len(splits) == 19
    assert [label for x in splits for label in x.task.classes] == list(range(940))
    assert {(len(x.train), len(x.evaluation)) for x in splits} == {(40, 2)}
    assert {label - splits[1].task.classes[0] for _, label in splits[1].train} <= {0, 1, 2}
    orders = [[x.name for x in bundled("vtab_19t", vtab, seed=seed)[0]] for seed in (1, 2)]
    assert [x.name for x in task_samples] == orders[0] != orders[1]
    assert len(bundled("vtab_19t", vtab / "vtab-1k", vtab_split="test")[1][0].evaluation) == 3
    assert len(bundled("vtab_5t", vtab)[0]) == 5


@pytest.mark.parametrize("repeats", [2, 5, 10])
def test_rec_repeats_images_labels_and_evaluation_sets(vtab, repeats):
    task_samples, splits = bundled(f"vtab_rec{repeats}", vtab)
    tasks = [split.task for split in splits]
    assert (len(tasks), len(class_names_of(tasks))) == (5 * repeats, 262)
    assert set(Counter(task.set_name for task in tasks).values()) == {repeats}
    again = [x for x in splits if x.task.set_name == "resisc45"]
    assert [x.task.name for x in again] == [f"resisc45#{n + 1}" for n in range(repeats)]
    assert all((x.train, x.evaluation) == (again[0].train, again[0].evaluation) for x in again)
    assert [x.origin for x in task_samples] == [task.set_name for task in tasks]


@pytest.mark.parametrize("percent", [25, 50, 75])
def test_sim_tasks_borrow_from_the_mixed_data_sets_of_their_family(vtab, percent):
    task_samples, splits = bundled(f"vtab_sim{percent}", vtab)
    assert len(class_names_of(x.task for x in splits)) == 940
    mixed = [x for x in task_samples if x.origin != x.name]
    assert 7 <= len(mixed) <= 10
    trained = set().union(*(keys(x.train) for x in task_samples))
    for task in task_samples:
        lenders = Counter(sample.class_name.split("/")[0] for sample in task.train)
        assert len(keys(task.train)) == 40
        assert lenders[task.name] == (40 * (100 - percent) // 100 if task in mixed else 40)
        assert set(lenders) == {x.name for x in task_samples if x.origin == task.origin}
        assert {name.split("/")[0] for name in task.class_names} == set(lenders)
        assert {x.class_name.split("/")[0] for x in task.evaluation} == {task.name}
        assert not keys(task.evaluation) & trained


@pytest.mark.parametrize("case", [x for x in GROUPING_CASES.values() if x["kind"] == "sim_quota"])
def test_borrowed_counts_are_golden(case):
    assert mixing.borrowed_counts(800, case["S"], case["peers"]) == case["counts"]


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.integers(1, 4), st.integers(0, 9))
def test_different_repeats_share_the_images_evenly(sizes, repeats, seed):
    train = [Sample(f"{c}/{i}", Path(), str(c)) for c, n in enumerate(sizes) for i in range(n)]
    spec = DatasetSpec("a", repeats=min(repeats, len(train)), repeat_images="different")
    task_samples = mixing.arrange([(spec, TaskSamples(None, [], train, []))], seed, seed)
    assert sorted(x.key for task in task_samples for x in task.train) == sorted(keys(train))
    for name in map(str, range(len(sizes))):
        counts = [sum(x.class_name == name for x in task.train) for task in task_samples]
        assert max(counts) - min(counts) <= 1


def test_label_spaces_overlap_only_when_asked(root):
    def classes(scenario="class", **spec):
        specs = [DatasetSpec(name, **spec) for name in ("warm", "cold")]
        return [x.task.classes for x in stream(root, datasets=specs, scenario=scenario)[1]]

    assert classes() == classes("task") == [(0, 1), (2, 3, 4)]
    assert classes(label_space="hues") == classes("domain") == [(0, 1), (1, 2, 3)]


def test_classes_caps_and_order_are_settings(root):
    specs = [
        DatasetSpec("first", path="cold", classes=2, max_images_per_class=3, repeats=2),
        DatasetSpec("digits", "digits", classes=[7, "1"]),
        DatasetSpec("warm"),
    ]
    task_samples, _ = stream(root, datasets=specs, task_order=["digits", "first"])
    assert [x.name for x in task_samples] == ["digits", "first#1", "first#2"]
    assert task_samples[0].class_names == ("digits/7", "digits/1")
    assert (list(task_samples[1].class_names), len(task_samples[1].train)) == (
        ["first/class01", "first/class02"],
        6,
    )
    assert len(stream(root, datasets=specs, num_tasks=2)[0]) == 2


def test_borrowed_images_are_never_validation_images(root):
    specs = [DatasetSpec(name, family="hues") for name in ("warm", "cold")]
    task_samples, _ = stream(root, datasets=specs, borrowed_percent=50, validation_fraction=0.3)
    assert all(len(x.class_names) == 5 for x in task_samples)
    assert not any(keys(a.train) & keys(b.evaluation) for a in task_samples for b in task_samples)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--data.datasets=[]"], ["lists none"]),
        (["--data.datasets=[{name: warm}, {name: warm}]"], ["warm twice", "repeats"]),
        (["--data.datasets=[{name: wram}]"], ["'wram' is missing", "root/wram"]),
        (["--data.datasets=[{name: warm, repeat: 2}]"], ["'data.datasets.repeat'", "'repeats'?"]),
        (["--data.datasets=[{name: warm, repeats: x}]"], ["'x', but must be a whole number."]),
        (["--data.datasets=[{source: digits}]"], ["entry of data.datasets lacks its name"]),
        (["--data.datasets=[warm, cold]"], ["data.datasets holds 'warm'"]),
        (
            ["--data.datasets=[{name: warm, source: vtap}]"],
            ["is 'vtap', but must be one of", "mean 'vtab'"],
        ),
        (["--data.datasets=[{name: warm, repeats: 0}]"], ["repeats of the data set 'warm' is 0"]),
        (["--data.datasets=[{name: warm, classes: 3}]"], ["has 2 classes, not 3"]),
        (["--data.datasets=[{name: warm, classes: [class0]}]"], ["no class class0", "Did you"]),
        (["--data.datasets=[{name: warm, repeats: 18, repeat_images: different}]"], ["too few"]),
        (["--data.datasets=[{name: gone, optional: true}]"], ["None of data.datasets"]),
        (["--data.datasets=[{name: warm, repeats: 2}]", "--data.scenario=task"], ["`repeats`"]),
        (
            ["--data.datasets=[{name: warm, repeats: 2}]", "--model=HiDePrompt"],
            ["recur", "TaskInf"],
        ),
        (["--data.num_tasks=3"], ["only 2 task"]),
        (["--data.borrowed_percent=10"], ["`family`"]),
        (["--data.class_order_seed=1"], ["class_order_seed", "whole data sets"]),
        (["--data.task_order=[warm, warm]"], ["task_order names warm twice"]),
        (
            [
                "--data.datasets=[{name: warm, family: a}, {name: cold, family: a}]",
                "--data.borrowed_percent=90",
            ],
            ["'cold' would borrow 24 images from 'warm'"],
        ),
    ],
)
def test_impossible_streams_are_refused(cli, config, root, flags, words):
    base = ["--data.source=datasets", "--data.root=root", "--data.num_tasks=null"]
    base += ["--data.datasets=[{name: warm}, {name: cold}]"]
    cli("fit", "-c", config, *base, *flags).refused(*words)
    assert not Path("run/last.ckpt").exists()


def test_vtab_says_what_is_missing_or_wrong():
    with pytest.raises(UserError, match=r"(?s)caltech101.*vtab-1k.zip.*train800.txt"):
        bundled("vtab_5t", "nowhere")
    with pytest.raises(UserError, match="Did you mean 'eurosat'"):
        stream("root", datasets=[DatasetSpec("euro_sat", "vtab")])
    write_vtab(Path("root"), train=1)
    Path("root/vtab-1k/kitti/val200.txt").write_text("images/val200/000000.jpg 4\n")
    with pytest.raises(UserError, match=r"kitti has the classes 0 to 3.*name 4"):
        bundled("vtab_19t", "root")


@pytest.mark.slow
def test_a_recurring_stream_has_a_column_for_each_set_and_scores_the_groups(cli, vit, vtab):
    flags = [f"--data.root={vtab}", f"--model.backbone={vit}", "--data.image_size=16"]
    flags += ["--model={warmup_epochs: 1, epochs: 1, radius: 1}", "--data.num_workers=0"]
    flags += ["--seed_everything=4", "--trainer.logger=false", "--trainer.default_root_dir=run"]
    cli("fit", "-c", "adapromptcl_vtab_rec2", *flags).ok()
    found = results()
    assert (len(found["tasks"]), found["evaluation_sizes"]) == (10, [2] * 5)
    assert [len(row) for row in found["accuracy_matrix"]] == [5] * 10
    assert found["final_average_accuracy"] == pytest.approx(sum(found["accuracy_matrix"][-1]) / 5)
    scores = ("num_groups", "adjusted_rand_index", "normalized_mutual_information")
    assert [found["diagnostics"][name] for name in scores] == [1, 0, 0]
    assert logged("diagnostics/num_groups")[-1][1:] == (10, 1)
    # In a new process, only the checkpoint knows the seed that ordered the tasks.
    assert f"{found['final_average_accuracy']:.2f}" in forked("test", "--ckpt_path=run").ok().out
    cli("fit", "-c", "run/config.yaml").ok()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vpt", "lae", "s_iprompts"])
def test_the_baselines_learn_overlapping_label_sets(cli, vit, vtab, name):
    flags = [f"--data.root={vtab}", f"--model.backbone={vit}", "--data.image_size=16"]
    flags += ["--model.epochs=1", "--data.num_workers=0", "--trainer.logger=false"]
    flags += ["--trainer.evaluate_every_n_tasks=19", "--trainer.default_root_dir=run"]
    cli("fit", "-c", f"adapromptcl/{name}_vtab_sim50", *flags).ok()
    assert len(results()["provenance"]["class_order"]) == 940


@pytest.mark.parametrize(
    "flag", ["--data.datasets={}", "--data={{datasets: {}}}", "--config=later.yaml"]
)
def test_a_later_list_of_data_sets_inherits_nothing(cli, flag):
    later = "[{name: a}, {name: b}, {name: c}]"
    Path("later.yaml").write_text(f"data: {{datasets: {later}}}")
    layers = ["-c", "small/meat", "-c", "data/three_tasks", flag.format(later)]
    printed = yaml.safe_load(cli("fit", *layers, "--print_config").ok().out)["data"]["datasets"]
    assert [DatasetSpec(**x) for x in printed] == [DatasetSpec(name) for name in "abc"]
