"""The trainer. To follow a run, read in this order:

1. `trainer.py` has the outline of `fit`, and `fitting.py` what precedes and follows the loop.
2. `task_loop.py` walks each task's steps. They share one `StreamRun`.
3. `stage_training.py` hands a stage to Lightning's fit, in which `stage_driver.py` is a callback.
4. `passes.py` runs images outside training, for `boundary.py` and `task_evaluation.py`.
"""
