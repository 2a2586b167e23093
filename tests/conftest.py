from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants

from moorage.sandbox.plane import ControlPlane
from tests.support.cluster import Cluster, upstream_folder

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
    with ControlPlane() as plane:
        yield Cluster(plane)


@pytest.fixture
def cluster(_shared_cluster):
    """An empty cluster with moorage's CRDs, and no controllers, kubelets or scheduler yet."""
    _shared_cluster.use_crds(None)
    yield _shared_cluster
    _shared_cluster.clean_up()


@pytest.fixture(params=["own-crds", "upstream-crds"])
def cluster_with_either_crds(request, _shared_cluster):
    """Like `cluster`, but the test runs a second time under upstream's CRDs."""
    _shared_cluster.use_crds(upstream_folder() if request.param == "upstream-crds" else None)
    yield _shared_cluster
    _shared_cluster.clean_up()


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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and report.when == "call" and "_shared_cluster" in item.funcargs:
        for process in item.funcargs["_shared_cluster"].processes:
            report.sections.append((f"log of {process.name}", process.last_words(60)))
    return report
