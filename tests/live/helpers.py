import re
import urllib.request

from tests.support import builders
from tests.support.cluster import wait_until

ALONE = ("--no-leader-elect", "--listen=127.0.0.1:0")


def pod(name, **spec):
    return builders.pod(name, **{"schedulerName": "moorage", **spec})


def scheduled(cluster, name):
    """The pod's PodScheduled condition, or an empty one."""
    conditions = cluster.get("Pod", name)["status"].get("conditions", [])
    return next((each for each in conditions if each["type"] == "PodScheduled"), {})


def events(cluster, name):
    found = cluster.list("v1/Event", fieldSelector=f"involvedObject.name={name}")
    return sorted(found, key=lambda each: each["eventTime"] or "")


def endpoint(process, path):
    """Raises `urllib.error.HTTPError` unless the answer is a success."""
    url = wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+", process.log))[0]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url + path, timeout=30) as answer:
        return answer.read().decode()


def metric(process, name):
    lines = (line.rpartition(" ") for line in endpoint(process, "/metrics").splitlines())
    return {key: float(value) for key, _, value in lines if not key.startswith("#")}.get(name, 0)
