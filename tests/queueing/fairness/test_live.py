"""Fair sharing in `moorage run`, against a real API server."""

import json

from tests.queueing.fairness import objects as f
from tests.queueing.test_live import FLAGS, look, says
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.cluster import wait_until


def test_shares_preempt_and_past_usage_survives_a_restart(cluster_with_either_crds, tmp_path):
    cluster, config = cluster_with_either_crds, tmp_path / "kueue.json"
    past = {"admissionFairSharing": {"usageHalfLifeTime": "1m", "usageSamplingInterval": "1s"}}
    config.write_text(json.dumps(f.fair(past=past)))
    cluster.create(
        *(b.node("n", cpu=8), k.flavor(), k.cohort("org", 4), k.cohort("x", parentName="org")),
        *f.team("a", cohort="x", **f.BY_USAGE),
        *f.team("b", **f.RECLAIMS),
        *f.several("a", 2, 2),
    )

    def state():
        return look(cluster, "Cohort", "ClusterQueue", "LocalQueue")

    moorage = cluster.run_moorage(*FLAGS, f"--config={config}")
    wait_until(lambda: f.share(state(), "x", "Cohort") == 1000)
    cluster.create(*f.several("b", 1, 2))
    wait_until(lambda: f.share(state(), "a") == f.share(state(), "b") == 500)
    assert ("True", "InCohortFairSharing") in [says(cluster, w, "Preempted") for w in ("a0", "a1")]

    moorage.kill()
    for name in "a0", "a1":
        cluster.delete("Workload", name)
    before = f.consumed(state(), "a")
    moorage = cluster.run_moorage(*FLAGS, f"--config={config}")
    wait_until(lambda: before / 2 < f.consumed(state(), "a") < before)
    assert "WARNING" not in moorage.log and "ERROR" not in moorage.log
