"""Which devices `--scoring pack` takes first, so that whole GPUs and large partitions stay free."""

from collections.abc import Sequence

from moorage.placement.devices.inventory import NodeDevices, Pool, PoolDevice
from moorage.placement.devices.needs import Candidate
from moorage.placement.devices.search import Pick
from moorage.placement.devices.usage import PoolUse, UsesOf

_PER_IDLE_DEVICE = 1e-5
"""Among equal losses, the node with the fewest idle devices wins."""


def tightest_first(free: list[Candidate], uses_of: UsesOf) -> list[Candidate]:
    """Sort devices by what taking one spoils, keeping the partitions of a GPU together."""
    if not any(each.device.counters or each.share for each in free):
        return free
    siblings: dict[tuple[Pool, str], list[PoolDevice]] = {}
    least: dict[tuple[Pool, str], tuple[float, int]] = {}
    losses = []
    for at, each in enumerate(free):
        use, group = uses_of(each.device.pool)[0], _group_of(each.device)
        if group not in siblings:
            siblings[group] = _free_siblings(each.device, use)
        losses.append(_loss(each, use, siblings[group]))
        least[group] = min(least.get(group, (losses[-1], at)), (losses[-1], at))

    def rank(at: int) -> tuple[object, ...]:
        device = free[at].device
        return bool(device.spec.binding_conditions), least[_group_of(device)], losses[at]

    return [free[at] for at in sorted(range(len(free)), key=rank)]


def cost_of(picks: Sequence[Pick], supply: NodeDevices, uses_of: UsesOf) -> float:
    """Return what these devices spoil on their node, in whole devices."""
    uses: dict[Pool, PoolUse] = {}
    cost = 0.0
    for _, option, candidate in picks:
        if not option.spec.admin_access:
            pool = candidate.device.pool
            use = uses.get(pool) or uses_of(pool)[0]
            cost += _loss(candidate, use, _free_siblings(candidate.device, use))
            uses[pool] = use.plus(*candidate)
    idle = sum(
        _size(each)
        for each in supply.devices
        if each.pool in uses and uses[each.pool].admits(each, None)
    )
    return round(cost, 6) + _PER_IDLE_DEVICE * idle


def _group_of(device: PoolDevice) -> tuple[Pool, str]:
    return device.pool, next(iter(device.counters))[0] if device.counters else device.name


def _free_siblings(device: PoolDevice, use: PoolUse) -> list[PoolDevice]:
    """Return the free devices that draw on the same counter set."""
    if not device.counters:
        return []
    group = _group_of(device)
    others = device.pool.devices.values()
    return [each for each in others if _group_of(each) == group and use.admits(each, None)]


def _loss(candidate: Candidate, use: PoolUse, siblings: list[PoolDevice]) -> float:
    device, share = candidate
    after = use.plus(device, share)
    loss = sum(_size(each) for each in siblings if not after.admits(each, None))
    if share is not None:
        used = after.shares[device.name]
        parts = [used[name] / device.capacity[name] for name, _ in share if device.capacity[name]]
        # Starting on an unused device spoils it whole. Of the others, the fullest is best.
        loss += (device.name not in use.shares) + (1 - float(max(parts, default=1))) / 2
    return loss


def _size(device: PoolDevice) -> float:
    """Return the part of a whole device that a partition is."""
    if not device.counters:
        return 1.0
    total = device.pool.counters
    name = next(iter(device.counters))[0]
    return (
        float(sum(amount / total[each] for each, amount in device.counters.items() if total[each]))
        / device.pool.set_sizes[name]
    )
