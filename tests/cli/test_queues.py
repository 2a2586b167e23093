from pathlib import Path

from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k

QUEUES = [*k.queue(cpu=4, cohort="all"), *k.queue("idle", 2, cohort="all")]
WORK = [k.workload("big", 5), k.workload("next", 2), k.workload("lost", queue="typo")]


def test_manifests_are_shown_as_they_would_settle(moorage):
    ran = moorage("queues", "-f", [b.node("n", cpu=9), k.flavor(), *QUEUES, *WORK])
    assert ran.out.splitlines()[4:] == [
        "team in cohort all: 1 admitted, 1 waiting",
        "  flavor  resource  quota  reserved  borrowed  available",
        "  std     cpu           4         5         1          1",
        "  1. default/next, priority 0",
        "       couldn't assign flavors to pod set main: "
        "insufficient unused quota for cpu in flavor std, 1 more needed",
        "       held by default/big",
        "",
        "In no ClusterQueue: 1 Workload",
        "  - default/lost, priority 0",
        "       LocalQueue typo doesn't exist: there is none of that name in the namespace "
        "default; default has idle, team",
    ]


def test_a_dump_is_shown_as_it_stands_and_a_new_job_is_judged_against_it(moorage):
    shown = moorage(
        "queues", "-f", [*World(QUEUES, WORK).objects, k.job("new")], "team", "-o", "json"
    ).json()
    (team,) = shown["clusterQueues"]
    assert (team["admittedWorkloads"], team["resources"][0]["borrowed"]) == (1, "1")
    assert [(each["position"], each["stage"]) for each in shown["waiting"]] == [
        (1, "quota"),
        (2, "order"),
    ]


def test_a_mistyped_queue_is_named(moorage):
    ran = moorage("queues", "-f", [k.flavor(), *QUEUES], "taem")
    assert (ran.code, ran.err) == (
        2,
        "moorage: there is no ClusterQueue 'taem'; there are idle, team\n",
    )


def test_the_documented_example(moorage, tmp_path):
    page = (Path(__file__).parents[2] / "docs/queueing.md").read_text()
    (tmp_path / "example.yaml").write_text(page.split("```yaml\n")[1].split("```")[0])
    shown = page.split("$ moorage queues -f example.yaml\n")[1].split("```")[0]
    assert moorage("queues", "-f", "example.yaml").out == shown
