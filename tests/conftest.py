import gc
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants

from moorage.sandbox.plane import ControlPlane
from tests.support.cluster import Cluster, upstream_crds, upstream_folder

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Hypothesis also draws the literals of whatever is imported, so any edit would change the seeds.
providers._get_local_constants = Constants


@pytest.fixture(autouse=True, scope="session")
def _no_real_cluster(tmp_path_factory):
    """No test, and no process it starts, can find the developer's own cluster."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(tmp_path_factory.getbasetemp() / "no-such-kubeconfig"))
        patch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        patch.delenv("KUBERNETES_SERVICE_PORT", raising=False)
        yield


@pytest.fixture(scope="session")
def _shared_cluster():
    with pytest.MonkeyPatch.context() as patch:
        # The servers take less CPU with fewer threads and collections.
        patch.setenv("GOMAXPROCS", "1")
        patch.setenv("GOGC", "300")
        with ControlPlane() as plane:
            yield Cluster(plane)


@pytest.fixture
def cluster(request, _shared_cluster):
    """An empty cluster with moorage's CRDs, and no controllers, kubelets or scheduler yet.

    An indirect parameter asks for "upstream-crds" instead, or for the "operators-crds" of jobs.
    """
    yield from _lent(_shared_cluster, crds=getattr(request, "param", "own-crds"))


@pytest.fixture(params=["own-crds", "upstream-crds"])
def cluster_with_either_crds(request, _shared_cluster):
    """Like `cluster`, but the test runs a second time under upstream's CRDs."""
    yield from _lent(_shared_cluster, crds=request.param)


def _lent(cluster, crds):
    if crds == "operators-crds":
        cluster.replace_crds(upstream_crds(upstream_folder() / "jobs"))
    else:
        cluster.use_crds(None if crds == "own-crds" else upstream_folder())
    yield cluster
    cluster.clean_up()


def _foreign_crds(item):
    """The set of CRDs that a test asks for, unless that is moorage's own."""
    params = item.callspec.params if hasattr(item, "callspec") else {}
    crds = params.get("cluster", params.get("cluster_with_either_crds"))
    return crds if crds in ("upstream-crds", "operators-crds") else ""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    cases = Counter()
    for item in items:
        if sampled := item.get_closest_marker("slow_after"):
            cases[item.function] += 1
            if cases[item.function] > sampled.args[0]:
                item.add_marker(pytest.mark.slow)
        if "_shared_cluster" in item.fixturenames:
            item.add_marker(pytest.mark.live)
        if crds := _foreign_crds(item):
            # A change of CRDs takes seconds, so one worker runs these one after the other.
            item.add_marker(pytest.mark.xdist_group(crds))
    items.sort(key=_turn)


def _turn(item):
    """Long tests go first, so that the workers end together.

    The operators' CRDs are the dearest to remove, so no live test comes after those that have them.
    """
    live_turn = ["upstream-crds", "", "operators-crds"].index(_foreign_crds(item))
    return not item.get_closest_marker("live"), live_turn, not item.get_closest_marker("slow")


def pytest_collection_finish():
    """Spare every later garbage collection the walk through all that has been imported."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and report.when == "call" and "_shared_cluster" in item.funcargs:
        for process in item.funcargs["_shared_cluster"].processes:
            report.sections.append((f"log of {process.name}", process.last_words(60)))
    return report
