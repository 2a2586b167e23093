"""Says whose share or past usage is ahead of a waiting Workload's. No decision depends on it."""

from collections.abc import Iterator

from moorage.kube.kueue import WEIGHT_SCALE
from moorage.kube.times import format_duration
from moorage.queueing.admission.tournament import Contender
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.past_usage import PastUsage
from moorage.queueing.quota.shares import NO_SHARE, rounded, share_of
from moorage.queueing.quota.tree import QuotaNode, Share
from moorage.queueing.workloads.refusal import AdmissionRefusal
from moorage.queueing.workloads.state import WorkloadState

_MOST_NAMED = 3


def standings(
    state: WorkloadState,
    queue: ClusterQueueState,
    refusal: AdmissionRefusal,
    past: PastUsage | None,
) -> Iterator[str]:
    """Yield a sentence for each comparison of shares that bears on a waiting Workload."""
    if past is not None and queue.backlog.score is not None:
        yield from _among_local_queues(state, queue, past)
    policy = queue.tree.fairness
    lacking = [each for each in refusal.shortages if each.wanted <= each.most]
    if policy is None or not lacking:
        return
    flavor = lacking[0].flavor_resource.flavor
    usage = {it.flavor_resource: it.wanted for it in lacking if it.flavor_resource.flavor == flavor}
    for node in (queue, *queue.ancestors()):
        yield from _among_siblings(Contender(state, queue, usage), node)
    if queue.spec.preemption.reclaim_within_cohort == "Never":
        yield f"{queue.name} takes no share back, as its reclaimWithinCohort is Never"
    elif policy.minimum_run_seconds:
        least = format_duration(policy.minimum_run_seconds)
        yield f"no Workload is preempted for its share before it has run for {least}"


def _among_siblings(head: Contender, node: QuotaNode) -> Iterator[str]:
    cohort, usage = node.parent, head.usage
    if cohort is None or not (rivals := [each for each in cohort.borrowers if each is not node]):
        return
    head.queue.charge(usage)
    own = share_of(node)
    head.queue.charge(usage, -1)
    rivals.sort(key=cohort.borrowers.__getitem__, reverse=True)
    ahead = [each for each in rivals if cohort.borrowers[each] <= own]
    behind = [each for each in rivals if cohort.borrowers[each] > own]
    text = f"with it, {node.name} would have {_told(node, own)} in cohort {cohort.name}"
    for others, how in (ahead, "ahead of it"), (behind, "behind it"):
        if others:
            named = [f"{it.name} with {_told(it, cohort.borrowers[it])}" for it in others]
            more = ", ..." * (len(named) > _MOST_NAMED)
            text += f"; {how}: {', '.join(named[:_MOST_NAMED])}{more}"
    yield text
    if own != NO_SHARE and (share := head.standing(node).share) != own:
        yield f"past borrowing raises that to {rounded(share):,} in the order of admission"


def _told(node: QuotaNode, share: Share) -> str:
    value = "an infinite share" if share[0] else f"a share of {rounded(share):,}"
    return f"{value} (weight {node.weight / WEIGHT_SCALE:g})"


def _among_local_queues(
    state: WorkloadState, queue: ClusterQueueState, past: PastUsage
) -> Iterator[str]:
    own = past.score(state)
    lighter = sorted((score, key) for key, score in past.scores_in(queue).items() if score < own)
    if lighter:
        named = [f"{space}/{name} ({score:.3g})" for score, (space, name) in lighter[:_MOST_NAMED]]
        more = ", ..." * (len(lighter) > _MOST_NAMED)
        yield (
            f"LocalQueue {state.workload.spec.queue_name} has a past usage of {own:.3g}; "
            f"ahead of it: {', '.join(named)}{more}"
        )
