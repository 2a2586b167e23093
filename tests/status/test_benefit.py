"""The shadow totals its benefit by job, as the record does."""

from moorage.kube.pod import Pod
from moorage.live.shadow.benefit import Benefit
from moorage.reading import read_objects
from moorage.simulation.snapshot import snapshot
from tests.support import builders as b


def test_the_bare_pods_of_a_gang_are_one_job_that_would_have_started_sooner():
    gang = {"scheduling.x-k8s.io/pod-group": "train"}
    pods = [b.pod("rank-0", labels=gang), b.pod("rank-1", labels=gang), b.pod("alone")]
    core, benefit = snapshot(read_objects(pods, "test")).engine.core, Benefit()

    for pod in core.cluster.store[Pod]:
        benefit.could_start(core, pod)
    benefit.add_time(60, stranded_gpus=0)

    assert (benefit.jobs_sooner, benefit.seconds_sooner) == (2, 120)
