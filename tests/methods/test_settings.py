"""Impossible settings are refused before training, and shared code names no method."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import cl_lightning as cl
from cl_lightning.cli.listing import shipped_methods
from tests.helpers import ROOT


@pytest.mark.parametrize(
    ("method", "settings", "words"),
    [
        ("L2P", "top_k: 11", ["top_k is 11", "only 10"]),
        ("L2P", "readout: prompt", ["readout", "prompts"]),
        ("DualPrompt", "expert_blocks: [2, 6]", ["expert_blocks names block 6", "0 to 5"]),
        ("DualPrompt", "general_blocks: [-1]", ["general_blocks names block -1"]),
        ("DualPrompt", "general_blocks: [2]", ["general_blocks with expert_blocks", "twice"]),
        ("DualPrompt", "expert_blocks: []", ["expert_blocks", "at least 1"]),
        ("SPromptPlusPlus", "expert_length: 0", ["expert_length is 0"]),
        ("CODAPrompt", "prompt_length: 5", ["prompt_length is 5", "even"]),
        ("CODAPrompt", "components_per_task: 0", ["components_per_task is 0"]),
        ("CODAPrompt", "components_per_task: 33", ["at most 32"]),
        ("CODAPrompt", "blocks: [12]", ["block 12"]),
        ("HiDePrompt", "blocks: [0, 0]", ["twice"]),
        ("HiDePrompt", "module: lorra", ["module", "lora"]),
        ("HiDePrompt", "alpha: 1", ["alpha is 1"]),
        ("HiDePrompt", "callbacks: {tap: null}", ["contrastive_weight to 0"]),
        ("HiDePrompt", "callbacks: {tap: {centroids: 0}}", ["centroids is 0"]),
        ("HiDePrompt", "callbacks: {tii: {epochs: 0, image_epochs: 0}}", ["never learn"]),
        ("HiDePrompt", "callbacks: {again: ClassifierAlignment}", ["ClassifierAlignment twice"]),
        ("AdaPromptCL", "radius: 0", ["radius is 0"]),
        ("AdaPromptCL", "gamma: 0.5", ["gamma is 0.5", "at least 1"]),
        ("AdaPromptCL", "callbacks: {refinement: {merge: avg}}", ["merge", "average"]),
        ("VPT", "callbacks: {refinement: GroupRefinement}", ["cannot work on VPT", "bank"]),
        ("LAE", "frozen_epochs: 2", ["frozen_epochs is 2 of 2 epochs"]),
        ("SiPrompts", "num_centres: 0", ["num_centres is 0"]),
        ("ESN", "temperatures: [0.1, 0]", ["an entry of temperatures is 0"]),
        ("MEAT", "blocks: [6]", ["blocks names block 6"]),
        ("MEAT", "stochastic_depth: 1", ["stochastic_depth is 1"]),
        ("MEAT", "mixup_alfa: 1", ["mixup_alfa", "mixup_alpha"]),
        ("Piggyback", "threshold: 0.01", ["initial_score is 0.01", "above 0.01"]),
    ],
)
def test_impossible_settings(cli, config, method, settings, words):
    cli("fit", "-c", config, f"--model={method}", f"--model={{{settings}}}").refused(*words)
    assert not Path("run").exists()


@pytest.mark.parametrize("lr", [float("nan"), float("inf")])
def test_python_callers_cannot_set_a_rate_that_is_not_finite(vit, lr):
    with pytest.raises(cl.UserError, match=f"lr is {lr}"):
        cl.EvoPrompt(str(vit), lr=lr)


def test_constructors_list_their_arguments_and_take_only_the_backbone_by_position():
    for method in shipped_methods():
        backbone, *others = inspect.signature(method).parameters.values()
        assert backbone.name == "backbone"
        assert {other.kind for other in others} == {inspect.Parameter.KEYWORD_ONLY}, method


def test_shared_code_names_no_method():
    names = {method.__name__ for method in shipped_methods()}
    own = {ROOT / f"{method.__module__.replace('.', '/')}.py" for method in shipped_methods()}
    shared = set((ROOT / "cl_lightning").rglob("*.py")) - own - {ROOT / "cl_lightning/__init__.py"}
    shared.remove(ROOT / "cl_lightning/runs/migrations.py")  # It lists methods' old defaults.
    # The benchmark times one method, and nothing but its command uses it.
    for path in shared - set((ROOT / "cl_lightning/bench").glob("*.py")):
        tree = ast.parse(path.read_text())
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = ""  # Docstrings credit the papers.
        assert not names & set(re.findall(r"\w+", ast.unparse(tree))), path
