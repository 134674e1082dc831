import ot
import pytest
import torch

from cl_lightning.methods.evoprompt.transport import optimal_plan


def problem(seed, shift):
    generator = torch.Generator().manual_seed(seed)
    sources, targets = torch.randn(2, 600, 8, generator=generator, dtype=torch.float64)
    masses = torch.rand(2, 600, generator=generator, dtype=torch.float64) ** 3
    supply, demand = masses / masses.sum(1, keepdim=True)
    return supply, demand, torch.cdist(sources, targets + shift).square()


# With a shift, a few targets are nearest to all sources, so the first routes are poor.
@pytest.mark.parametrize(("seed", "shift"), [(0, 0), (1, 0.5), (2, 5)])
def test_a_large_plan_is_the_one_that_all_routes_give(seed, shift):
    supply, demand, cost = problem(seed, shift)
    expected = ot.emd(supply, demand, cost, numItermax=10**7)
    torch.testing.assert_close(optimal_plan(supply, demand, cost), expected, atol=1e-13, rtol=0)


def test_equal_masses_and_equal_costs_still_give_a_plan():
    mass = torch.full((600,), 1 / 600, dtype=torch.float64)
    plan = optimal_plan(mass, mass, torch.ones(600, 600, dtype=torch.float64))
    torch.testing.assert_close(plan.sum(0), mass)
    torch.testing.assert_close(plan.sum(1), mass)
