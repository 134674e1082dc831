"""The time left, on a clock that the test drives."""

import re
from types import SimpleNamespace

import pytest

import cl_lightning as cl
from cl_lightning.backbone.vit import Backbone
from cl_lightning.contract.tiny import write_colours
from cl_lightning.methods.evoprompt import fusion
from cl_lightning.runs.plan import RunState
from cl_lightning.trainer.tracking.forecast import Forecast
from tests.speed_helpers import flags_of, real_images


def left(forecast, step, *seconds):
    state = RunState("", 0, task=len(seconds) - 1, step=step, seconds=list(seconds))
    return forecast.outlook(state).seconds_left(0, 0, ends_step=False)


def test_tasks_count_by_their_images_and_evaluation_grows():
    forecast = Forecast([100, 100, 200], [1] * 3, [10, 20, 30])
    first = {"start": 1, "fit:train": 10, "evaluate": 2}
    assert left(forecast, "fit:train", first, {"start": 1}) == 2 + 30 + 2 * (2 + 3)
    assert left(forecast, "fit:train", first, {"start": 1, "fit:train": 4}) == 38


def test_evaluation_stays_level_where_features_are_kept_and_is_free_where_skipped():
    level = [{"evaluate": 2}, {"evaluate": 2}, {}]
    assert left(Forecast([1] * 5, [1] * 5, [10, 20, 30, 0, 50]), "evaluate", *level) == 4


def test_a_stage_on_all_tasks_grows():
    forecast = Forecast([10] * 3, [1] * 3, [0] * 3, growing={"fit:train"})
    assert left(forecast, "start", {"fit:train": 5}, {}) == 10 + 15


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in the backbone, a second an image, and in the transport problems."""
    clock, run, align = SimpleNamespace(now=0.0), Backbone._run, fusion.align

    def timed(seconds, result):
        clock.now += seconds
        return result

    monkeypatch.setattr(
        Backbone, "_run", lambda x, *rest: timed(real_images(rest[0]), run(x, *rest))
    )
    monkeypatch.setattr(fusion, "align", lambda *nodes: timed(30, align(*nodes)))
    for module in ("tracking.progress", "stream_run"):
        fake = SimpleNamespace(monotonic=lambda: clock.now)
        monkeypatch.setattr(f"cl_lightning.trainer.{module}.time", fake)
    say = "cl_lightning.trainer.tracking.progress.ProgressDisplay.say"
    clock.lines = []
    monkeypatch.setattr(say, lambda _, line: clock.lines.append((clock.now, line)))
    return clock


@pytest.mark.slow
@pytest.mark.parametrize("method", [cl.EvoPrompt, cl.RanPAC, cl.NME, cl.JointTraining])
def test_the_estimate_covers_the_stream(cli, config, clock, method):
    images = write_colours(config.with_name("images"), range(12), train_images=8)
    flags = [f"--data.root={images}", "--data.num_tasks=6", "--data.batch_size=17"]
    cli("fit", "--config", config, *flags_of(method), *flags).ok()
    estimates = {}
    for then, line in clock.lines:
        if found := re.search(r"task (\d).* (\w+) (\d+):(\d+):(\d+) left in the stream", line):
            seconds = 3600 * int(found[3]) + 60 * int(found[4]) + int(found[5])
            estimates.setdefault(int(found[1]), []).append((found[2], seconds, clock.now - then))
    assert all(word == "least" and said <= true for word, said, true in estimates[1])
    if method is cl.EvoPrompt:  # Within the first stage, the later tasks' stages count already.
        assert max(said for _, said, _ in estimates[1]) > 5 * 4 * 2 * 17
    for word, said, true in (x for task in (3, 4, 5) for x in estimates[task]):
        assert (word, said) == ("about", pytest.approx(true, rel=0.05))
