"""The task runner, the work queue, and the tasks that see a write through."""

import pytest

from moorage.cluster import Cluster
from moorage.cluster.faults import raise_fault
from moorage.cluster.sure_writes import PodEnd
from moorage.cluster.tasks import Future, Until, all_true
from moorage.cluster.work import WorkQueue
from moorage.kube.meta import ObjectMeta
from moorage.kube.pod import Pod
from moorage.kube.writes import DONE, SERVER_TIMEOUT_SECONDS, Delete, Outcome, Read, Result

POD = Pod(metadata=ObjectMeta(name="p", namespace="n", uid="u", resource_version="1"))
DOUBT = Outcome(Result.IN_DOUBT, "no answer")


@pytest.fixture
def cluster():
    made = Cluster(0.0, raise_fault)
    made.store.observe(POD)
    return made


def run(cluster, task):
    results = []

    def whole():
        results.append((yield from task))

    return cluster.tasks.start(whole(), doing="test"), results


def step(cluster, seconds=0):
    cluster.clock.now += seconds
    cluster.tasks.step()
    cluster.clock.run_due()
    cluster.publisher.flush()
    return cluster.outbox.drain()


def sleep(until):
    yield Until(until)


def test_outcomes_come_in_the_order_of_the_writes(cluster):
    def task():
        return (yield [Delete(POD.ref), Read(POD.ref)])

    _, results = run(cluster, task())
    first, second = step(cluster)
    cluster.outbox.settle(second, DOUBT)
    assert results == []
    cluster.outbox.settle(first, DONE)
    assert results == [[DONE, DOUBT]]


def test_a_woken_task_goes_on_in_the_next_step_and_only_once(cluster):
    running, results = run(cluster, sleep(60))
    running.wake()
    assert results == [] and cluster.tasks.is_busy
    step(cluster)
    assert results == [None] and cluster.clock.next_at is None


def test_a_cancelled_task_never_goes_on(cluster):
    running, results = run(cluster, sleep(60))
    running.wake()
    running.cancel()
    step(cluster, 60)
    assert results == [] and running.is_over


def test_the_first_false_future_ends_a_wait_for_all(cluster):
    first, second = Future(), Future()
    _, results = run(cluster, all_true([first, second]))
    first.settle(False)
    step(cluster)
    assert results == [False]


def test_a_patch_is_not_written_if_its_object_goes_first(cluster):
    written = cluster.publisher.written(POD, lambda _: {"status": {"phase": "Running"}})
    _, results = run(cluster, iter(written))
    [patch] = step(cluster)
    cluster.store.forget(POD.ref)
    cluster.outbox.settle(patch, Outcome(Result.GONE))
    step(cluster, 1)
    step(cluster)
    assert results == [False]


def test_a_deletion_in_doubt_is_known_as_soon_as_the_watch_shows_it(cluster):
    _, results = run(cluster, cluster.sure_writes.end_pod(Delete(POD.ref)))
    cluster.outbox.settle(*step(cluster), DOUBT)
    cluster.store.forget(POD.ref)
    assert step(cluster) == []
    assert results[0].answer is PodEnd.ACCEPTED


def test_a_deletion_in_doubt_is_refused_only_once_it_cannot_land(cluster):
    _, results = run(cluster, cluster.sure_writes.end_pod(Delete(POD.ref)))
    cluster.outbox.settle(*step(cluster), DOUBT)
    assert step(cluster, SERVER_TIMEOUT_SECONDS) == []
    [read] = step(cluster, 1)
    cluster.outbox.settle(read, Outcome(Result.DONE, stored=POD))
    assert results == [(PodEnd.REFUSED, "no answer")]


def test_an_item_is_due_once_at_the_earliest_of_its_times(cluster):
    queue = WorkQueue(cluster.clock)
    for when in (20, 10, 30):
        queue.add_at(when, "item")
    step(cluster, 10)
    assert list(queue.take()) == ["item"] and cluster.clock.next_at is None
