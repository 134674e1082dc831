"""The methods with their own attention, optimiser steps or boundaries, under trainer options."""

import pytest

from tests.helpers import logged, results


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "scenario"),
    [
        *((name, "class") for name in ("AdaPromptCL", "VPT", "LAE", "SiPrompts", "ESN")),
        *((name, "task") for name in ("MEAT", "LwF", "Piggyback", "HAT", "AdaptorBert")),
    ],
)
def test_half_precision_accumulation_and_the_analyses(cli, config, method, scenario):
    flags = [f"--model={method}", f"--data.scenario={scenario}", "--data.num_tasks=2"]
    flags += {"LAE": ["--model.module=prefix"], "AdaPromptCL": ["--model.warmup_epochs=1"]}.get(
        method, []
    )
    flags += ["--trainer.precision=bf16-mixed", "--trainer.accumulate_grad_batches=2"]
    flags += ["--trainer.class_distances=true", "--trainer.stability_gap_every_n_steps=2"]
    cli("fit", "-c", config, *flags).ok()
    assert results()["finished"]
    assert len(logged("class_distance/between")) == 2
    assert len(logged("train/old_task_accuracy")) == 3
