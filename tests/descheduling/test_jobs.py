import pytest

from moorage.descheduling.migration.rules import pods_in
from moorage.kube.writes import Delete
from tests.descheduling.helpers import (
    EVICT,
    JOB,
    TAINTS,
    budget,
    evicted,
    finish,
    held,
    job,
    koordinator,
    later,
    play,
    pod,
    pods,
    simulation,
    tainted,
)
from tests.support.builders import deployment, manifest, node, template

TWO = node("a", cpu=16), node("b", cpu=16)
WEB = pods("web", "aa")
UNTIMED = {"objectLimiters": {"workload": {"duration": "0s"}}}
STUCK = budget("web", minAvailable="100%")


def settings(**args):
    return koordinator({"MigrationController": args})


def outcome(state, name="move"):
    status = state.get(JOB, name, "status")
    return " ".join(filter(None, (status["phase"], status.get("reason"))))


def phases(state):
    return "".join(each["status"]["phase"][0] for each in state.items(JOB))


def reservation(name, on=None, **spec):
    owners = [{"labelSelector": {"matchLabels": {"app": "web"}}}]
    spec = {"template": template(cpu=1, on=on), "owners": owners, **spec}
    return manifest("scheduling.koordinator.sh/v1alpha1", "Reservation", name, spec=spec)


def into(name):
    return {"reservationOptions": {"reservationRef": {"name": name}}}


def test_a_job_needs_no_configuration_and_tells_each_step():
    state = play(*TWO, *WEB, job("move", "web-0", ttl="10m"))

    done, [booked] = state.get(JOB, "move"), state.items("Reservation")
    assert [(each["type"], each["status"]) for each in done["status"]["conditions"]] == [
        (each, "True")
        for each in (
            "ReservationCreated",
            "ReservationScheduled",
            "Eviction",
            "PodBoundReservation",
            "ReservationBound",
            "BoundPodReady",
        )
    ]
    assert (outcome(state), done["status"]["status"]) == ("Succeeded", "Complete")
    assert (
        done["metadata"]["annotations"]["descheduler.koordinator.sh/passed-arbitration"] == "true"
    )
    assert done["spec"]["podRef"]["uid"]
    assert (
        done["spec"]["reservationOptions"]["reservationRef"]["name"]
        == done["metadata"]["uid"]
        == booked["metadata"]["name"]
    )
    assert (booked["spec"]["ttl"], booked["spec"]["owners"][0]["controller"]["name"]) == (
        "10m",
        "web",
    )
    assert "PodMigrationJob move" in state.events("Descheduled")[0]["message"]


def test_a_plugins_move_reserves_first_and_its_removal_does_not():
    args = {"defaultJobMode": "EvictDirectly", "defaultDeleteOptions": {"gracePeriodSeconds": 1}}
    document = koordinator(
        {TAINTS: {}, "PodLifeTime": {"maxPodLifeTimeSeconds": 60}, "MigrationController": args}
    )

    state = play(
        document,
        tainted("a"),
        node("b"),
        *pods("web", "ab"),
        pod("old-0", "b", age="1h"),
        pod("old-1", "b"),
        until="5s",
    )

    assert {
        each["metadata"]["annotations"]["koordinator.sh/evict-trigger"]: (
            each["spec"]["mode"],
            each["spec"]["ttl"],
        )
        for each in state.items(JOB)
    } == {TAINTS: ("ReservationFirst", "5m"), "PodLifeTime": ("EvictDirectly", "5m")}
    assert phases(state) == "SS"


@pytest.mark.parametrize(
    ("extra", "spec", "expected"),
    [
        ([], {"podRef": {"name": "web-0"}}, "Failed InvalidPodRef"),
        (
            [],
            {"podRef": {"namespace": "default", "name": "web-0", "uid": "other"}},
            "Failed MissingPod",
        ),
        ([], {"ttl": "soon"}, "Failed InvalidSpec"),
        ([], {"mode": "Teleport"}, "Failed InvalidSpec"),
        ([], {"labels": {"koordinator.sh/evict-policy": "SoftEviction"}}, "Failed InvalidSpec"),
        ([], {"paused": True, "ttl": "1s"}, "Pending"),
        ([], into("absent"), "Failed MissingReservation"),
        ([reservation("mine", "a")], into("mine"), "Failed ForbiddenMigratePod"),
        ([reservation("mine", "nowhere")], into("mine"), "Running Unschedulable"),
        ([reservation("mine", "b", ttl="20s"), STUCK], into("mine"), "Failed ReservationExpired"),
        ([STUCK], {"ttl": "20s"}, "Failed Timeout"),
        (
            [STUCK],
            {"mode": "EvictDirectly", "labels": {"koordinator.sh/evict-policy": "Delete"}},
            "Running FailedEvict",
        ),
        ([STUCK, pod("web-2", None, arrives_after="9s")], {}, "Failed ForbiddenMigratePod"),
        ([settings(namespaces={"exclude": ["default"]})], {}, "Failed ForbiddenMigratePod"),
        ([settings(maxMigratingPerWorkload=2)], {}, "Failed ForbiddenMigratePod"),
    ],
)
def test_jobs_that_evict_nothing_and_hold_nothing_of_their_own(extra, spec, expected):
    state = play(*TWO, *WEB, *extra, job("move", "web-0", **spec))

    assert (outcome(state), evicted(state)) == (expected, [])
    assert held(state) in ([], ["a"])


@pytest.mark.parametrize(
    ("target", "args", "expected"),
    [
        (pod("solo-0", "a"), {"skipCheckExpectedReplicas": True}, "Succeeded"),
        (pod("solo-0", "a"), {"skipEvictionGates": ["ExpectedReplicas"]}, "Succeeded"),
        (pod("solo-0", "a", annotations=EVICT), {}, "Succeeded"),
        (pod("bare-0", "a", kind=None), {}, "Failed ForbiddenMigratePod"),
        (pod("bare-0", "a", kind=None), {"evictAllBarePods": True}, "Succeeded"),
        (
            pod(
                "web-2", "a", annotations={"scheduling.koordinator.sh/eviction-cost": "2147483647"}
            ),
            {},
            "Failed ForbiddenMigratePod",
        ),
        (pod("web-2", "a"), {"dryRun": True}, "Succeeded"),
    ],
)
def test_final_refusals(target, args, expected):
    state = play(settings(**args), *TWO, *WEB, target, job("move", target["metadata"]["name"]))

    assert outcome(state) == expected


def test_a_users_reservation_or_template_chooses_the_destination():
    nodes = *TWO, node("c", labels={"pool": "x"})
    narrow = {"template": {"spec": {"template": template(cpu=1, nodeSelector={"pool": "x"})}}}

    by_name = play(*nodes, *WEB, reservation("mine", "c"), job("move", "web-0", **into("mine")))
    by_template = play(*nodes, *WEB, job("move", "web-0", reservationOptions=narrow))

    assert by_name.nodes() == by_template.nodes() == ["a", "c"]
    assert outcome(by_name) == outcome(by_template) == "Succeeded"


def test_a_job_without_a_place_takes_the_first_that_comes():
    state = play(node("a"), *WEB, job("move", "web-0"), later(node("b"), "30s"), until="2m")

    assert (outcome(state), state.nodes()) == ("Succeeded", ["a", "b"])


def test_a_job_does_not_evict_towards_a_node_that_has_been_tainted_since():
    brief = budget("web", minAvailable=2, annotations={"moorage.dev/deleted-after": "20s"})

    state = play(*TWO, *WEB, brief, job("move", "web-0"), later(tainted("b"), "10s"))

    assert (outcome(state), evicted(state)) == ("Running FailedEvict", [])


def test_a_job_for_a_pending_pod_reserves_for_that_very_pod():
    objects = (
        node("a", cpu=1),
        *pods("web", ["a", None]),
        job("move", "web-1"),
        later(node("b", cpu=1), "30s"),
    )

    state = play(*objects)

    assert (outcome(state), state.cond(JOB, "move", "PodScheduled")) == ("Succeeded", "True")
    assert (state.node("web-1"), evicted(state), held(state)) == ("b", [], [])


def test_the_delete_policy_does_not_use_the_eviction_api():
    run = simulation(settings(evictionPolicy="Delete"), *TWO, *WEB, job("move", "web-0"))
    carry_out, writes = run.connection.carry_out, []
    run.connection.carry_out = lambda write: writes.append(write) or carry_out(write)

    assert outcome(finish(run)) == "Succeeded"
    assert [each.target.name for each in writes if isinstance(each, Delete)] == ["web-0"]


def test_aborting_or_deleting_a_job_gives_its_place_back():
    aborted = later(job("move", "web-0"), "20s") | {"status": {"phase": "Aborted"}}
    deleted = job("move", "web-0", annotations={"moorage.dev/deleted-after": "20s"})

    assert held(play(*TWO, *WEB, STUCK, job("move", "web-0"))) == ["b"]
    assert play(*TWO, *WEB, STUCK, deleted).items("Reservation") == []
    state = play(*TWO, *WEB, STUCK, job("move", "web-0"), aborted)
    assert (outcome(state), state.items("Reservation")) == ("Aborted", [])


@pytest.mark.parametrize(
    ("spec", "kept", "gone"), [({"ttl": "1m"}, "5m59s", "6m1s"), ({}, "29m", "31m")]
)
def test_old_jobs_are_swept_with_their_reservations(spec, kept, gone):
    objects = *TWO, *WEB, job("move", "web-0", **spec)

    assert phases(play(*objects, until=kept)) == "S"
    state = play(*objects, until=gone)
    assert state.items(JOB) == state.items("Reservation") == []


FOUR_APPS = [each for app in "wxyz" for each in pods(app, "ab")]


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({}, "RRPP"),
        ({"maxMigratingPerNode": 0}, "RRRR"),
        ({"skipEvictionGates": ["MaxMigratingPerNode"], "maxMigratingPerNamespace": 3}, "RRRP"),
        ({"maxMigratingGlobally": 1}, "RPPP"),
    ],
)
def test_jobs_wait_their_turn(args, expected):
    objects = settings(**args), *TWO, *FOUR_APPS, *(job(app, f"{app}-0") for app in "wxyz")

    assert phases(play(*objects, until="20s")) == expected
    assert phases(play(*objects, until="3m")) == "SSSS"


def test_the_cheapest_pod_goes_first_and_a_batch_jobs_pods_go_together():
    crowd = [
        pod("dear-0", "a", priority=3), pod("dear-1", "b"),
        pod("run-0", "a", kind="Job", priority=1), pod("run-1", "a", kind="Job", priority=9),
        pod("cheap-0", "a"), pod("cheap-1", "b"),
    ]  # fmt: skip
    jobs = [job(name, name) for name in ("dear-0", "run-1", "run-0", "cheap-0")]

    state = play(settings(maxMigratingGlobally=1, **UNTIMED), *TWO, *crowd, *jobs[:], until="5s")
    roomy = settings(
        maxMigratingPerNode=3,
        skipEvictionGates=[
            "ExpectedReplicas",
            "MaxMigratingPerWorkload",
            "MaxUnavailablePerWorkload",
        ],
    )

    assert phases(state) == "PPPR"
    assert phases(play(roomy, *TWO, *crowd, *jobs, until="5s")) == "PRRR"


def test_a_paused_job_takes_no_slot():
    jobs = job("w", "w-0"), later(job("w", "w-0", paused=True), "5s"), job("x", "x-0")
    objects = settings(maxMigratingGlobally=1), *TWO, *FOUR_APPS, budget("w", minAvailable=2)

    assert phases(play(*objects, *jobs)) == "RS"


def test_an_unready_pod_uses_up_its_workloads_unavailability():
    unready = pod(
        "web-2",
        "b",
        status={"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]},
    )

    assert outcome(play(*TWO, *WEB, unready, job("move", "web-0"))) == "Pending"


def test_a_replica_sets_workload_is_its_deployment():
    above = deployment("web", replicas=2, cpu=1)
    run = simulation(*TWO, above, until="1s")
    state = finish(run)
    [replica_set], name = state.items("ReplicaSet"), state.items("Pod")[0]["metadata"]["name"]
    residents = run.engine.features["descheduling"].mover.pod_index

    workload = residents.workload_of(next(iter(residents.on(state.node(name)))))

    assert replica_set["metadata"]["name"] != "web"
    assert (workload.kind, workload.name, len(residents.pods_of(workload))) == (
        "Deployment",
        "web",
        2,
    )


@pytest.mark.parametrize(
    ("args", "annotations", "count"),
    [
        ({}, None, 1),
        ({}, EVICT, 2),
        (UNTIMED, None, 2),
        ({"objectLimiters": {"workload": {"duration": "5m", "maxMigrating": 2}}}, None, 2),
        (
            {
                "objectLimiters": {
                    "workload": {},
                    "namespace": {"duration": "5m", "maxMigrating": 1},
                }
            },
            None,
            1,
        ),
        (UNTIMED | {"evictQPS": 1 / 300}, None, 1),
    ],
)
def test_rates(args, annotations, count):
    jobs = [job(name, name, annotations=annotations) for name in ("web-0", "web-1")]
    objects = settings(**args), *TWO, *pods("web", "aaa"), *jobs

    assert len(evicted(play(*objects, until="4m"))) == count
    assert len(evicted(play(*objects, until="6m"))) == 2


@pytest.mark.parametrize(
    ("share", "replicas", "count"),
    [
        (None, 3, 1),
        (None, 4, 2),
        (None, 10, 2),
        (None, 39, 3),
        ("25%", 7, 1),
        ("1%", 7, 1),
        (9, 7, 7),
    ],
)
def test_a_workloads_limit(share, replicas, count):
    assert pods_in(share, replicas) == count
