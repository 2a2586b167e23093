"""One engine lives through a generated history, and the reference checks it at every turn.

The reference remembers nothing, so a stale cache or a missed wake-up shows as a disagreement.
"""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.engine import Engine, Settings
from moorage.kube.decode import from_dict
from moorage.kube.document import Document
from moorage.kube.kinds import type_named
from moorage.kube.pod import Pod
from moorage.kube.writes import DONE, Bind, Event
from tests.support import manifests as m
from tests.support import reference
from tests.support.answers import assert_same, verdict_of
from tests.support.builders import scheduler_configuration
from tests.support.generate import EFFORT, Generator
from tests.support.generate.history import CHANGES, History

SEEDS = st.integers(0, 2**32)
CHANGE = st.tuples(st.sampled_from([*CHANGES, "pods_arrive", "pods_arrive"]), SEEDS)
TURNS = st.lists(st.lists(CHANGE, min_size=1, max_size=3), min_size=10, max_size=30)


class CheckedEngine:
    """Its clock stands still, so no periodic retry can make up for a missed wake-up."""

    def __init__(self, seed):
        self._strategy = Generator(seed).strategy()
        config = Document(scheduler_configuration(self._strategy), "generated")
        self._engine = Engine(Settings(config=(config,)), now=0)
        self.history = History(seed, self)

    def put(self, obj):
        if type_ := type_named(obj["apiVersion"], obj["kind"]):
            self._engine.observe(from_dict(type_, obj))

    def drop(self, obj):
        self._engine.forget(from_dict(type_named(obj["apiVersion"], obj["kind"]), obj).ref)

    def run(self):
        """Until it rests. Each bind must be to one of the best nodes at that moment."""
        while (writes := self._engine.step()) or self._engine.is_busy:
            for write in writes:
                if isinstance(write, Bind):
                    self._bind(write)
                elif not isinstance(write, Event):
                    self._engine.settle(write, DONE)

    def check_the_pending(self):
        cluster = self._cluster()
        waiting = {str(pod.ref): pod for pod in self._engine.pending_pods()}
        assert waiting.keys() == set(map(m.key_of, cluster.pending))
        for pod in cluster.pending:
            expected = reference.judge(cluster, pod, self._strategy)
            assert not expected.fits, f"{m.key_of(pod)} was left pending, yet fits {expected.fits}"
            assert_same(self._explain(waiting[m.key_of(pod)]), expected, m.key_of(pod))

    def check_the_templates(self):
        """A stale score seldom changes a bind, so compare them all, before and after a change."""
        cluster = self._cluster()
        for pod in self.history.templates:
            # A template is not stored, so it is judged with the ephemeral claims that it would get.
            if any("ephemeral" in each for each in pod["spec"].get("volumes") or ()):
                continue
            expected = reference.judge(cluster, pod, self._strategy)
            assert_same(self._explain(from_dict(Pod, pod)), expected, m.key_of(pod))

    def _bind(self, write):
        pod = self.history.pod(write.target.namespace, write.target.name)
        expected = reference.judge(self._cluster(), pod, self._strategy)
        assert write.node in expected.best, (str(write.target), expected)
        # The answer and the echo on the watch come in either order.
        echo_is_first = int(pod["metadata"]["resourceVersion"]) % 2
        if not echo_is_first:
            self._engine.settle(write, DONE)
        self.history.put(pod | {"spec": pod["spec"] | {"nodeName": write.node}})
        if echo_is_first:
            self._engine.settle(write, DONE)

    def _explain(self, pod):
        judged = self._engine.explain(pod)
        nodes = [each._asdict() for each in judged.nodes]
        return verdict_of({"node": judged.node, "message": judged.message, "nodes": nodes})

    def _cluster(self):
        return reference.Cluster(self.history.objects.values())


@pytest.mark.slow
@settings(max_examples=25 * EFFORT)
@given(SEEDS, TURNS)
def test_every_bind_is_a_best_one_and_no_pod_that_fits_is_left_pending(seed, turns):
    engine = CheckedEngine(seed)
    for changes in turns:
        for name, change_seed in changes:
            engine.history.change(name, change_seed)
        engine.run()
        engine.check_the_pending()
        # Asking repairs the caches, so half of the histories let them age.
        if seed % 2 or changes is turns[-1]:
            engine.check_the_templates()
