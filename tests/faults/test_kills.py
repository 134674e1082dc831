"""Fifty kills at seeded moments, and a disk that really fills up."""

import os
import random
import shutil
import subprocess
import time
from contextlib import suppress
from itertools import count, product
from pathlib import Path

import pytest
from lightning import Callback

from cl_lightning.runs.checkpoint import read_checkpoint
from tests.custom import fault
from tests.forking import start_ranks
from tests.helpers import assert_same_run, results
from tests.speed_helpers import HEADLINE, flags_of

pytestmark = pytest.mark.faults
CASES = [(*case, 7 if index < 2 else 6) for index, case in enumerate(product(HEADLINE, (1, 2)))]
assert sum(kills for *_, kills in CASES) == 50


def started(ranks, *arguments):
    """Start a run, and wait until it is about to train."""
    processes = start_ranks(ranks, *arguments)
    while processes[0].process.is_alive() and "task-1:" not in processes[0].err:
        time.sleep(0.005)
    return processes


@pytest.mark.parametrize(("method", "ranks", "kills"), CASES)
def test_killed_runs_end_bit_identical(config, method, ranks, kills):
    fit = ["fit", "--config", config, *flags_of(method), f"--trainer.devices={ranks}"]
    fit += ["--data.num_workers=2", "--trainer.log_every_n_steps=1"]
    processes, begin = started(ranks, *fit, "--trainer.default_root_dir=unbroken"), time.monotonic()
    for process in processes:
        process.finish().ok()
    length, chance = time.monotonic() - begin, random.Random(f"{method.__name__}{ranks}")

    for folder in map(str, count()):
        while True:
            processes = started(ranks, *fit, f"--trainer.default_root_dir={folder}")
            victim = chance.choice(processes).process
            if kills:
                victim.join(chance.uniform(0, length / 3))
                with suppress(ProcessLookupError):
                    # Either the rank with its workers, or the rank alone.
                    chance.choice([os.kill, os.killpg])(victim.pid, 9)
            ends = [x.finish(60 if kills else 600) for x in processes]
            for file in Path(folder).glob("*.ckpt"):
                read_checkpoint(file)
            if all(end.status == 0 for end in ends):
                break
            assert -9 in [end.status for end in ends], ends
            kills -= 1
        assert_same_run(folder, "unbroken")
        if not kills:
            break


class DiesWhilePruning(Callback):
    """Kills its process just before or just after the n-th task's old checkpoint is removed."""

    def __init__(self, task: int, after: bool):
        unlink = Path.unlink

        def dying(path, *args, **kwargs):
            due = path.name == f"task-{task - 1:03d}.ckpt" and not Path("died").exists()
            if after or not due:
                unlink(path, *args, **kwargs)
            if due:
                Path("died").touch()
                os.kill(os.getpid(), 9)

        Path.unlink = dying


@pytest.mark.parametrize(
    ("task", "after", "ranks"), [*product((2, 3), (False, True), [1]), (2, False, 2)]
)
def test_a_kill_while_checkpoints_are_pruned_loses_nothing(config, task, after, ranks):
    fit = ["fit", "--config", config, "--trainer.keep_checkpoints=1", f"--trainer.devices={ranks}"]
    dying = (
        f"{{class_path: {__name__}.DiesWhilePruning, init_args: {{task: {task}, after: {after}}}}}"
    )
    ends = [x.finish(60) for x in start_ranks(ranks, *fit, f"--trainer.callbacks=[{dying}]")]
    assert ends[0].status == -9, ends
    assert Path(f"run/task-00{task - 1}.ckpt").exists() != after
    for name in ("last.ckpt", f"task-00{task}.ckpt"):
        assert read_checkpoint(Path("run", name))["run_state"]["task"] == task
    for folder in ("run", "unbroken"):
        for process in start_ranks(ranks, *fit, f"--trainer.default_root_dir={folder}"):
            process.finish().ok()
    assert_same_run("run", "unbroken")
    assert sorted(x.name for x in Path("run").glob("*.ckpt")) == ["last.ckpt", "task-003.ckpt"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_full_disk_is_named_within_a_minute(config, ranks):
    Path("disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", "disk"]).returncode:
        pytest.skip("Mounting a small disk needs root.")
    try:
        fit = ["fit", "--config", config, f"--trainer.devices={ranks}"]
        here = "--trainer.default_root_dir=disk/run"
        processes = start_ranks(ranks, *fit, here, fault(10, "wait"))
        while not Path("fault").exists() and processes[0].process.is_alive():
            time.sleep(0.05)
        Path("disk/ballast").write_bytes(bytes(shutil.disk_usage("disk").free))
        Path("fault").unlink()
        ends = [x.finish(60) for x in processes]
        ends[0].refused("Cannot write", "No space left on device", status=1)
        Path("disk/ballast").unlink()
        for flag in (here, "--trainer.default_root_dir=unbroken"):
            for process in start_ranks(ranks, *fit, flag):
                process.finish().ok()
        assert_same_run("disk/run", "unbroken")
    finally:
        subprocess.run(["umount", "--lazy", "disk"], check=True)


def test_two_ranks_name_a_second_run_and_a_nan_within_a_minute(config):
    fit = ["fit", "--config", config, "--trainer.devices=2"]
    first = start_ranks(2, *fit, fault(4, "wait"))
    while not Path("fault").exists() and first[0].process.is_alive():
        time.sleep(0.05)
    second = [x.finish(60) for x in start_ranks(2, *fit)]
    second[0].refused("Another run is using")
    first[0].process.terminate()
    Path("fault").unlink()
    assert [x.finish(60).status for x in first] == [143, 143]

    ends = [x.finish(60) for x in start_ranks(2, *fit, fault(10, "nan", rank=1))]
    ends[0].refused("loss became nan", status=1)
    assert ends[1].status == 1
    for process in start_ranks(2, *fit):
        process.finish().ok()
    assert results()["finished"]
