"""A new engine takes over each cluster that an earlier release left, and finishes its story."""

import json
from datetime import datetime, timedelta
from fnmatch import fnmatch

import pytest

from tests.pinned import files, stories
from tests.pinned.stored import RECORDINGS, UNTIL, clusters_of, text_of
from tests.pinned.stories import STORIES
from tests.support import builders as b
from tests.support import manifests as m
from tests.support.acceptance import START, play

NAMES = files.names_in(RECORDINGS)
MAX_SIZE = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size"
STATES_WITHOUT_A_RECORD = {
    # The nomination is erased one write before the Reservation becomes Available.
    "v1/reservation-preempts": {6},
    # The consumer has gone, and the record does not say on which node its slot was.
    "v1/used-slot-is-not-held-again": {6},
}
"""In these a successor cannot tell where the room is, so no stranger is tried."""


def story_of(name):
    return STORIES[name.split("/")[1]]


def faults_after(story, saved, *, with_stranger=False):
    """Resumes from a saved cluster, and lists what is wrong at the end."""
    objects = json.loads(text_of(saved))
    for pod in (each for each in objects if each["kind"] == "Pod" and m.node_of(each)):
        if pod["status"]["phase"] == "Pending":
            # A real kubelet would start it. A simulated one starts only pods that it sees bound.
            pod["status"]["phase"] = "Running"
            pod["status"]["conditions"].append({"type": "Ready", "status": "True"})
    if with_stranger:
        stranger = b.pod("stranger", **story.stranger)
        # As the oldest pod it is first in line, so only a hold can keep it out.
        stranger["metadata"]["creationTimestamp"] = "2029-01-01T00:00:00Z"
        decoys = [b.node("0-large", cpu=64), b.node("0-snug")] if story.has_decoy else []
        objects = [stranger, *decoys, *objects]
        for group in (each for each in objects if each["kind"] == "MachineDeployment"):
            # With a node of its own to order, it could swap with the beneficiary unnoticed.
            group["metadata"]["annotations"][MAX_SIZE] = str(story.ordered)
    start = datetime.fromisoformat(START) + timedelta(seconds=saved.seconds)
    end = play(objects + saved.inputs, UNTIL, start=start)
    faults = [*end.findings, *end.overcommitted()]
    faults += [*unmet_goals(story, end), *wrong_evictions(story, saved, end)]
    if with_stranger and not end.pending("stranger"):
        faults.append("the stranger got the held room")
    return faults


def unmet_goals(story, end):
    for app, count in story.running.items():
        if (bound := end.bound(f"app={app}")) != count:
            yield f"{bound} pods of {app} have a node, not {count}"
    for (kind, name), wanted in story.phases.items():
        if (phase := end.get(kind, name, "status", "phase")) != wanted:
            yield f"{kind} {name} is {phase}, not {wanted}"
    size = end.get("MachineDeployment", "burst", "spec", "replicas") or 0
    if {size, len(end.items("Node", "pool=burst"))} != {story.ordered}:
        yield f"{size} nodes are ordered and {len(end.items('Node', 'pool=burst'))} came"
    if len(requests := end.items("ProvisioningRequest")) > 1:
        yield f"there are {len(requests)} ProvisioningRequests"


def wrong_evictions(story, saved, end):
    def is_victim(name):
        return any(fnmatch(name, pattern) for pattern in story.victims)

    staying = {
        m.name_of(pod)
        for pod in end.items("Pod")
        if m.node_of(pod) and "deletionTimestamp" not in pod["metadata"]
    }
    were_bound = {m.name_of(e) for e in saved.objects if e["kind"] == "Pod" and m.node_of(e)}
    told = (each["involvedObject"] for each in end.events("Preempted") + end.events("Descheduled"))
    evicted = (were_bound - staying) | {each["name"] for each in told if each["kind"] == "Pod"}
    yield from (f"{name} was evicted" for name in sorted(evicted) if not is_victim(name))
    yield from (f"the victim {name} still runs" for name in sorted(staying) if is_victim(name))


def clusters_with_held_room(name):
    """Returns, by number, the saved clusters from the first in which the room is on record."""
    clusters, held_by = clusters_of(name), story_of(name).held_by
    first = next(
        number
        for number, saved in enumerate(clusters)
        if all(text_of(saved).count(text) >= count for text, count in held_by.items())
    )
    gaps = STATES_WITHOUT_A_RECORD.get(name, ())
    return [(n, saved) for n, saved in enumerate(clusters) if n >= first and n not in gaps]


def faults_from_each(name, numbered_clusters, *, with_stranger=False):
    return [
        f"from state {number} (at {saved.seconds:g}s): {fault}"
        for number, saved in numbered_clusters
        for fault in faults_after(story_of(name), saved, with_stranger=with_stranger)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_new_engine_finishes_the_story(name):
    faults = faults_from_each(name, enumerate(clusters_of(name)))

    assert not faults, "\n".join(faults)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_stranger_does_not_get_the_held_room(name):
    faults = faults_from_each(name, clusters_with_held_room(name), with_stranger=True)

    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("form", "story"),
    [
        (stories.MOVE, "policy-moves-a-pod"),
        (stories.NODE_SHARE, "gang-orders-nodes"),
        (stories.NOMINATED_RESERVATION, "reservation-preempts"),
        (stories.SLOTS, "request-orders-nodes"),
        (stories.USED_SLOTS, "used-slot-is-not-held-again"),
        (stories.NOMINATED_POD, "pod-preempts"),
        (stories.PLACES, "job-is-admitted"),
        (stories.PREEMPTING, "job-preempts"),
        (stories.MOVING, "defragment-for-a-job"),
        (stories.BOOTING, "request-orders-nodes"),
        (stories.WHOLE_GANG, "pod-preempts-a-whole-gang"),
    ],
)
def test_version_1_has_each_stored_form(form, story):
    assert any(form in text_of(saved) for saved in clusters_of(f"v1/{story}"))
