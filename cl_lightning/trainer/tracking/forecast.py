"""The time left in a stream, from the rates that the run has measured."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from cl_lightning.runs.plan import EVALUATE, FIT, RunState


@dataclass(frozen=True)
class Outlook:
    """What is known of the rest of the stream when a step begins. Times are in seconds.

    Attributes:
        predicted: The length of this step, going by earlier tasks.
        spent: What this step had taken before the run was resumed.
        repeats: The work of this step in all later tasks, as a multiple of its work now.
        others: All other steps that are still to come.
        complete: Whether a whole task has been measured. Until then, steps are missing.
    """

    predicted: float
    spent: float
    repeats: float
    others: float
    complete: bool

    def seconds_left(self, elapsed: float, activity_left: float, ends_step: bool) -> float:
        """Add the present activity's own estimate. One that `ends_step` overrules the past."""
        spent = self.spent + elapsed
        length = spent + activity_left if ends_step else max(spent + activity_left, self.predicted)
        return length - spent + length * self.repeats + self.others


@dataclass
class Forecast:
    """Scales each step's latest time by the work that the step has in each task.

    The latest, because a first task often skips work, such as a fusion or a replay.

    Attributes:
        images, epochs: For each task of the run, its training images and its planned epochs.
        tested: The images that are evaluated after each task.
        growing: The steps that train on all tasks so far, or on draws from all classes.
    """

    images: Sequence[int]
    epochs: Sequence[int]
    tested: Sequence[int]
    growing: set[str] = field(default_factory=set)

    def outlook(self, state: RunState) -> Outlook:
        """Look ahead from the step that is about to begin."""
        now = state.task - state.first_task
        done = dict(state.seconds[now]) if now < len(state.seconds) else {}
        spent = done.pop(state.step, 0.0)
        measured = [*state.seconds[:now], done]
        steps = {step for times in measured for step in times}
        times = {step: self._times(step, measured) for step in steps | {state.step}}
        others = sum(sum(times[step][now + (step in done) :]) for step in steps - {state.step})
        own, work = times[state.step], self._work(state.step)
        if state.step == EVALUATE or not work[now]:
            repeats, others = 0.0, others + sum(own[now + 1 :])
        else:
            repeats = sum(work[now + 1 :]) / work[now]
        return Outlook(own[now], spent, repeats, others, complete=any(self.images[:now]))

    def _work(self, step: str) -> Sequence[int]:
        if step == EVALUATE:
            return self.tested
        if step in self.growing:
            return list(accumulate(self.images))
        if step.startswith(f"{FIT}:"):
            return [count * epochs for count, epochs in zip(self.images, self.epochs, strict=True)]
        return self.images

    def _times(self, step: str, measured: Sequence[dict[str, float]]) -> list[float]:
        """Predict a step's time in every task."""
        work = self._work(step)
        known = [(size, x[step]) for size, x in zip(work, measured, strict=False) if step in x]
        if not (known := [(size, seconds) for size, seconds in known if size]):
            return [0.0] * len(work)
        (first_size, first_seconds), (size, seconds) = known[0], known[-1]
        rate = seconds / size
        if step == EVALUATE and size > first_size:
            # Where the features of old test images are kept, evaluation hardly grows.
            rate = min(rate, max(0.0, (seconds - first_seconds) / (size - first_size)))
        return [seconds + rate * (x - size) if x else 0.0 for x in work]
