"""Computes, ahead of a run, the frozen features that it will ask for."""

import logging
from contextlib import nullcontext
from copy import deepcopy

import torch

from cl_lightning.engine.passes import Passes
from cl_lightning.engine.preparation import checked_splits
from cl_lightning.engine.tracking import hardware
from cl_lightning.methods.bases.method import Method

logger = logging.getLogger(__name__)


@torch.no_grad()
def fill_store(method: Method, passes: Passes, query_once: bool) -> None:
    """Pass the images in the precision in which the run will, if it reads plain features."""
    data, backbone, execution = passes.data, method.backbone, passes.execution
    splits = checked_splits(method, data, len(method.tasks))
    trial = deepcopy(method)
    trial.begin_task(first := splits[0].task)
    stages = [x for x in trial.stages_to_run(first).values() if x.data == "task"]
    if stages and not any(x.queries for x in stages):
        logger.info("No feature is computed: %s trains its own.", type(method).__name__)
        return
    trained = sum(len(x.train) * max(method.planned_epochs(x.task), 1) for x in splits)
    if hardware.hours_beyond_reason(backbone, trained):
        logger.info("No feature is computed: this run is one for a GPU, which has its own.")
        return
    logger.info("Computing frozen features. If this is stopped, fit computes the rest.")
    for split in splits:
        label, seen_whole = f"features of {split.task.name}", query_once or not data.augments
        if not stages or seen_whole:
            with execution.autocast() if stages else nullcontext():
                for _, batch in passes.batches([split.train], label):
                    backbone(batch.inputs)
        with execution.autocast():
            for _, batch in passes.batches([split.evaluation], label):
                backbone(batch.inputs)
    hardware.report_store(execution.plain)
