"""Exact optimal transport, solved on the few routes that can matter."""

import warnings
from typing import Any

import torch
from torch import Tensor

from cl_lightning.core.errors import RunError

#: POT's default of 100,000 can end the simplex early, with a plan that depends on its version.
MAX_ITERATIONS = 10**7
#: Up to so many sources, all routes are tried at once.
_FEW_SOURCES = 512
#: Each source and each target starts with so many of its cheapest routes.
_NEIGHBOURS = 24
#: A route is taken up if it would save more than this for each unit of mass.
_TOLERANCE = 1e-11


def optimal_plan(supply: Tensor, demand: Tensor, cost: Tensor) -> Tensor:
    """Return the cheapest plan [n, m] from `supply` [n] to `demand` [m], all in float64.

    An optimal plan uses fewer than n + m of the n · m routes. So a large problem is solved on the
    cheap ones, and again with each route that the dual prices favour, until there is none.
    """
    from scipy.sparse import coo_matrix

    if len(supply) <= _FEW_SOURCES:
        plan, _ = _solve(supply, demand, cost.numpy())
        return torch.from_numpy(plan)
    routes = _first_routes(supply, demand, cost)
    while True:
        sources, targets = routes.nonzero(as_tuple=True)
        entries = cost[sources, targets].numpy(), (sources.numpy(), targets.numpy())
        plan, log = _solve(supply, demand, coo_matrix(entries, shape=cost.shape))
        prices = torch.from_numpy(log["u"])[:, None] + torch.from_numpy(log["v"])
        better = (prices.sub_(cost) > _TOLERANCE) & ~routes
        if not better.any():
            return torch.from_numpy(plan.toarray())
        routes |= better


def _first_routes(supply: Tensor, demand: Tensor, cost: Tensor) -> Tensor:
    """Mark each node's cheapest routes, and enough others for some plan to exist."""
    routes = torch.zeros(cost.shape, dtype=torch.bool)
    for axis in (0, 1):
        cheapest = cost.topk(min(_NEIGHBOURS, cost.shape[axis]), axis, largest=False, sorted=False)
        routes.scatter_(axis, cheapest.indices, True)
    # The north-west corner rule: lay both masses along one line, and join those that overlap.
    source_ends, target_ends = supply.cumsum(0)[:-1], demand.cumsum(0)[:-1]
    starts = torch.cat([supply.new_zeros(1), source_ends, target_ends])
    sources = torch.searchsorted(source_ends, starts, right=True)
    targets = torch.searchsorted(target_ends, starts, right=True)
    routes[sources, targets] = True
    return routes


def _solve(supply: Tensor, demand: Tensor, cost: Any) -> tuple[Any, dict[str, Any]]:
    import ot  # Half a second of start-up that other methods need not pay.

    # Raised below instead. `catch_warnings` would not be safe beside the other blocks' threads.
    warnings.filterwarnings("ignore", "numItermax reached|Problem (infeasible|unbounded)")
    plan, log = ot.emd(supply.numpy(), demand.numpy(), cost, numItermax=MAX_ITERATIONS, log=True)
    if log["warning"] is not None:
        raise RunError(f"Optimal transport over {len(supply)} nodes failed: {log['warning']}")
    return plan, log
