import torch

import cl_lightning as cl
from cl_lightning.methods.inflora import subspaces
from tests.helpers import checkpoint, results
from tests.speed_helpers import flags_of


def test_the_projector_grows_by_the_fewest_directions():
    moments, used = (
        torch.diag(torch.tensor([4.0, 3, 2, 1])),
        torch.diag(torch.tensor([0.0, 1, 0, 0])),
    )
    # The squares are 16, 9, 4 and 1 of 30.
    for threshold, diagonal in {0.25: [0, 1, 0, 0], 0.8: [1, 1, 0, 0], 0.9: [1, 1, 1, 0]}.items():
        assert subspaces.enlarged(moments, used, threshold).diagonal().tolist() == diagonal
    assert subspaces.free_directions(moments, used, 2).tolist() == [[1, 0, 0, 0], [0, 0, 1, 0]]


def test_infloras_update_leaves_the_directions_of_old_tasks_alone(cli, config):
    cli("fit", "--config", config, *flags_of(cl.InfLoRA)).ok()
    first, second = (checkpoint(name=f"task-00{x}.ckpt")["state_dict"] for x in (1, 2))
    update = second["merged"] - first["merged"]
    assert torch.linalg.matrix_rank(update, rtol=1e-4).tolist() == [2] * 6
    assert (update @ first["used"]).abs().max() < 1e-4 * update.abs().max()
    assert (first["merged"] @ first["used"]).abs().max() > 0.1 * first["merged"].abs().max()
    assert min(results()["diagnostics"]["used_directions"]) > 0
