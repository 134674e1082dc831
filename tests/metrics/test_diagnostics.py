import torch

from cl_lightning.metrics.diagnostics import DiagnosticSums, diagnostic_means


def test_numbers_are_pooled_over_images_and_tables_have_a_row_for_each_set():
    idle, first, second = DiagnosticSums(), DiagnosticSums(), DiagnosticSums()
    first.update(0, {"loss": torch.tensor([1.0, 2]), "use": torch.tensor([[1, 0], [1, 0]])})
    second.update(0, {"loss": torch.tensor([3.0, 4]), "use": torch.tensor([[1, 0], [0, 1]])})
    second.update(2, {"loss": torch.tensor([10.0]), "use": torch.tensor([[0, 1]])})
    means = diagnostic_means([idle, first, second], ["a", "empty", "c"])
    assert means == {"loss": 4, "use": {"a": [0.75, 0.25], "c": [0, 1]}}
