"""The contract serves a user's method, and catches planted faults."""

import pytest

from cl_lightning import Contract
from tests import custom
from tests.prompt_helpers import HIDE, ROUTED

TOLD = "test_prediction_gets_the_task_only_in_task_streams"


@pytest.mark.slow
class TestTwoStage(Contract):
    method = custom.TwoStage


@pytest.mark.parametrize(
    ("method", "test", "message"),
    [
        (custom.BatchVote, "test_logits_do_not_depend_on_the_batch", "depend on its batch"),
        (custom.LeaksInTraining, "test_no_image_leaks_into_another_in_training", "image's place"),
        (custom.RemembersTheTask, TOLD, "predicts otherwise than evaluation"),
        (custom.IgnoresTheTask, TOLD, "class of another task"),
        (custom.ZerosOnTheCPU, "test_runs_on_a_second_device", "add mixes devices"),
        (custom.SendsDeviceTensors, "test_runs_on_a_second_device", "sent to other ranks"),
        (custom.Hoarder, "test_does_not_rehearse", "grows with the number of images"),
        (custom.HiddenState, "test_resumes_exactly_from_every_checkpoint", "Resuming checkpoint"),
        (custom.Thawed, "test_frozen_means_frozen_under_weight_decay", "backbone changed"),
        (custom.Thawed, "test_learns_each_declared_scenario_and_refuses_the_others", "17% in"),
    ],
)
def test_planted_faults_are_caught(tmp_path, method, test, message):
    arguments = {"epochs": 2}
    contract = type("Planted", (Contract,), {"method": method, "arguments": arguments})()
    with pytest.raises(AssertionError, match=message):
        getattr(contract, test)(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "arguments"),
    [(custom.VotedRoutes, ROUTED), (custom.VotedPicks, {}), (custom.ReshapedPrefixes, HIDE)],
)
def test_the_leaks_of_the_public_code_are_caught(tmp_path, method, arguments):
    contract = type("Planted", (Contract,), {"method": method, "arguments": arguments})()
    with pytest.raises(AssertionError, match="depend on its batch"):
        contract.test_logits_do_not_depend_on_the_batch(tmp_path)
