"""Few-shot streams, and the readouts for them."""

from pathlib import Path

import pytest
import torch

import cl_lightning as cl
from cl_lightning.readouts.means import calibrated_means
from cl_lightning.reporting.groups import group_runs
from cl_lightning.reporting.runs import find_runs
from tests.helpers import logged, results
from tests.streams.helpers import keys_of, sizes_of, splits_of

FEW = {"first_task_classes": 2, "classes_per_task": 2, "shots": 3}


@pytest.fixture
def fit(config):
    few = ["--data.first_task_classes=4", "--data.classes_per_task=1", "--data.shots=2"]
    return ["fit", "--config", config, "--config=overlays/few_shot", *few, "--model=NME"]


def test_the_base_is_whole_and_the_shots_follow_one_seed():
    splits = splits_of([20] * 6, **FEW)
    assert sizes_of(splits) == [20, 20, 3, 3, 3, 3]
    assert [len(split.evaluation) for split in splits] == [4, 4, 4]
    assert keys_of(splits) != keys_of(splits_of([20] * 6, seed=2, **FEW))
    assert keys_of(splits) == keys_of(splits_of([20] * 6, seed=2, stream_seed=1, **FEW))
    reordered = splits_of([20] * 6, class_order=[0, 1, 5, 4, 3, 2], **FEW)
    assert set(keys_of(splits)) == set(keys_of(reordered))


def test_the_sources_order_gives_each_class_its_first_images():
    whole = splits_of([20] * 3, num_tasks=3)
    first = splits_of([20] * 3, num_tasks=3, shots=3, row_order="source")
    assert keys_of(first[2:]) == keys_of(whole[2:])[:3]


def test_a_run_on_listed_shots_reports_base_novel_and_harmonic_accuracy(cli, fit, colours):
    Path("lists").mkdir()
    Path("lists/session_1.txt").write_text("train/class00/0.png\ntrain/class00/left_out.png\n")
    Path("lists/session_2.txt").write_bytes(b"\xef\xbb\xbfclass04/7.png\r\nclass04\\1.png\r\n\r\n")
    Path("lists/session_3.txt").write_text(f"x/train/class05/0.png\n{colours}/train/class05/8.png")
    listed = ["--data.shot_list=lists", "--trainer.readouts.teen=CalibratedMeans"]
    printed = cli(*fit, *listed).ok().out
    method = cl.load_method("run")
    assert method.classifier.counts.tolist() == [8, 9, 8, 9, 2, 2]
    predictor = cl.Predictor("run")
    shots = [predictor.prepare(colours / f"train/class04/{row}.png") for row in (1, 7)]
    mean = method.features(torch.stack(shots)).mean(0)
    torch.testing.assert_close(method.classifier.means[4], mean, atol=1e-4, rtol=1e-4)

    stored = results()
    base, *later = stored["accuracy_matrix"][-1]
    assert (stored["base_accuracy"], stored["novel_accuracy"]) == (base, sum(later) / 2)
    assert stored["performance_drop"] == stored["pooled_curve"][0] - stored["last_accuracy"]
    assert logged("stream/harmonic_accuracy")[-1][2] == stored["harmonic_accuracy"]
    assert stored["readouts"]["teen"]["harmonic_accuracy"] > 80
    assert "harmonic_accuracy" in printed


def test_a_report_averages_only_runs_on_the_same_listed_shots(cli, fit):
    for seed, (name, second_shot) in enumerate([("a", 1), ("copy_of_a", 1), ("b", 2)]):
        lines = [f"class0{label}/{row}.png" for label in (4, 5) for row in (0, second_shot)]
        Path(f"{name}.txt").write_text("\n".join(lines))
        place = f"--trainer.default_root_dir=runs/{name}"
        cli(*fit, place, f"--data.shot_list={name}.txt", f"--seed_everything={seed}").ok()
    groups = group_runs(find_runs([Path("runs")]))
    assert sorted([run.seed for run in group.runs] for group in groups) == [[0, 1], [2]]
    assert "The runs differ in split" in cli("report", "runs", "--out=report").ok().err


@pytest.mark.parametrize(
    ("flags", "lines", "words"),
    [
        (["--data.shots=9"], None, ["data.shots is 9", "class04 (8)"]),
        (["--data.first_task_classes=6"], None, ["data.shots", "only one task"]),
        (["--data.imbalance_ratio=2"], None, ["data.imbalance_ratio", "data.shots"]),
        (["--data.shot_list=gone.txt"], None, ["Cannot read data.shot_list", "gone.txt"]),
        ([], "class04/0.png", ["data.shot_list", "class04 (1)"]),
        ([], "class04/99.png", ["data.shot_list", "class04 (0)"]),
        (["--data.monitor_fraction=0.2"], None, ["data.monitor_fraction", "data.shots"]),
        (["--data.shot_list=x", "--data.validation_fraction=0.2"], None, ["validation_fraction"]),
        ([], "0.png", ["'0.png', which may be any of"]),
    ],
)
def test_shots_that_the_data_cannot_give_are_refused_by_name(cli, fit, flags, lines, words):
    if lines:
        Path("shots.txt").write_text(lines)
        flags = ["--data.shot_list=shots.txt"]
    cli(*fit, *flags).refused(*words)
    assert not Path("run/last.ckpt").exists()


def test_a_readout_is_a_method_and_takes_its_settings_from_flags(cli, fit):
    frozen = [*fit, "--model=FrozenReadout"]
    cli(*frozen, "--model.readout.ridge=2").refused("Name a readout before its settings")
    ridge = [
        "--model.readout=Ridge",
        "--model.readout.weighting=classes",
        "--model.readout.ridge=2",
    ]
    cli(*frozen, *ridge).ok()
    readout = cl.load_method("run").classifier
    assert (readout.ridge, readout.class_weight) == (2, 8.5)
    assert results()["harmonic_accuracy"] > 80
    assert "finished already" in cli("fit", "--config=run/config.yaml").ok().err


def fitted(readout, *tasks):
    """Fit on (features, labels) for each task."""
    for index, (features, labels) in enumerate(tasks):
        classes = tuple(labels.unique().tolist())
        task = cl.Task(index, str(index), "class", classes, tuple(map(str, classes)))
        readout.begin_task(task, features.shape[1])
        readout.fit(features, labels)
    return readout


def gaussians(sizes, first=0):
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes)) + first
    generator = torch.Generator().manual_seed(first)
    return torch.eye(6)[labels] + 0.3 * torch.randn(len(labels), 6, generator=generator), labels


def test_teen_by_hand():
    # The cosines are 0.6 and 0.8, so w = (1/4, 3/4) and δ̂ = (1, 3) / √10.
    base, new = torch.tensor([[2.0, 0.0], [0.0, 5.0]]), torch.tensor([[3.0, 4.0]])
    moved = calibrated_means(new, base, alpha=0.5, sharpness=5 * 1.098612)
    assert moved[0].tolist() == pytest.approx([0.3 + 0.158114, 0.4 + 0.474342], abs=1e-5)


def test_teen_moves_only_later_means_and_with_alpha_1_none():
    tasks = gaussians([9, 9, 9]), gaussians([2, 2], first=3)
    probes, _ = gaussians([3] * 5)
    plain = fitted(cl.Means(), *tasks)(probes)
    torch.testing.assert_close(fitted(cl.CalibratedMeans(alpha=1), *tasks)(probes), plain)
    calibrated = fitted(cl.CalibratedMeans(alpha=0.5), *tasks)(probes)
    torch.testing.assert_close(calibrated[:, :3], plain[:, :3])
    assert (calibrated[:, 3:] - plain[:, 3:]).abs().mean() > 0.05


def test_the_weighted_ridge_is_the_plain_one_on_repeated_shots():
    base, (features, labels) = gaussians([12, 12]), gaussians([2, 3], first=2)
    copies = torch.tensor([6, 6, 4, 4, 4])
    repeated = features.repeat_interleave(copies, 0), labels.repeat_interleave(copies)
    weighted = fitted(cl.Ridge(ridge=1.0, weighting="classes"), base, (features, labels))
    torch.testing.assert_close(
        weighted.readout, fitted(cl.Ridge(ridge=1.0), base, repeated).readout
    )
