"""Which devices a claim gets, and what `explain` says when it gets none."""

import itertools
import random

import pytest

import moorage
from moorage.sandbox import nvidia
from tests.devices.scenes import BASICS, ONE, TWO, Scene, attribute, having
from tests.support import builders as b
from tests.support import devices as d
from tests.support import gangs as g
from tests.support.acceptance import play
from tests.support.reservations import reservation

ROOT = f"{d.DRIVER}/root"


def asking(name, *requests, constraints=None, **rest):
    claim = d.claim(name, *requests, constraints=constraints)
    return [claim, b.pod(name, **d.sharing(name), **rest)]


def one_of(name, **alternatives):
    listed = [{"name": key, **each["exactly"]} for key, each in alternatives.items()]
    return {"name": name, "firstAvailable": listed}


def model(name, count=1, **rest):
    return d.request(count, where=f"{attribute('model')} == '{name}'", **rest)


def models(*names, **fields):
    return [d.device(f"{n}-{at}", {"model": n}, **fields) for at, n in enumerate(names)]


def reasons(*objects):
    flat = [one for each in objects for one in (each if isinstance(each, list) else [each])]
    [explained] = moorage.explain([*BASICS, *flat])
    return " | ".join(reason for node in explained["nodes"] for reason in node["reasons"])


def wide(name, devices, **reach):
    made = d.resource_slice(name, devices, **reach)
    del made["spec"]["nodeName"]
    return made


@pytest.mark.slow_after(3)
@pytest.mark.parametrize("seed", range(12))
def test_the_search_agrees_with_trying_every_assignment(seed):
    rng = random.Random(seed)
    nodes = {
        f"n{n}": [(rng.choice("xy"), rng.randrange(2), rng.randrange(3)) for _ in range(5)]
        for n in range(8)
    }
    objects, wishes = [*BASICS], {}
    for name, devices in nodes.items():
        listed = [
            d.device(f"d{at}", {"model": kind, "root": root})
            | ({"consumesCounters": [counters(cost, "counterSet")]} if cost else {})
            for at, (kind, root, cost) in enumerate(devices)
        ]
        objects += [b.node(name), d.resource_slice(name, listed, sharedCounters=[counters(3)])]
    for name in (f"p{n}" for n in range(8)):
        asks = [(rng.choice(["x", "y", "xy"]), rng.randint(1, 2)) for _ in range(rng.randint(1, 3))]
        tie, tied = (
            rng.choice(["", "matchAttribute", "distinctAttribute"]),
            rng.randint(1, len(asks)),
        )
        requests = [
            d.request(count, name=f"r{at}", where=f"'{kinds}'.contains({attribute('model')})")
            for at, (kinds, count) in enumerate(asks)
        ]
        constraints = tie and [{tie: ROOT, "requests": [f"r{at}" for at in range(tied)]}]
        objects += asking(name, *requests, constraints=constraints)
        wishes[f"default/{name}"] = (asks, tie, tied)

    for explained in moorage.explain(objects):
        expected = [name for name in nodes if can_serve(nodes[name], *wishes[explained["pod"]])]
        assert sorted(e["name"] for e in explained["nodes"] if e["fits"]) == expected


def counters(amount, key="name"):
    return {key: "set", "counters": {"c": {"value": str(amount)}}}


def can_serve(devices, asks, tie, tied):
    slots = [(at, kinds) for at, (kinds, count) in enumerate(asks) for _ in range(count)]
    for chosen in itertools.permutations(devices, len(slots)):
        pairs = list(zip(slots, chosen, strict=True))
        roots = [device[1] for (at, _), device in pairs if at < tied]
        is_tied = not tie or len(set(roots)) == (1 if tie == "matchAttribute" else len(roots))
        suits = all(device[0] in kinds for (_, kinds), device in pairs)
        if is_tied and suits and sum(device[2] for device in chosen) <= 3:
            return True
    return False


def test_like_devices_are_not_tried_in_every_combination():
    devices = [d.device(f"d{n}", {"root": n % 5}) for n in range(80)]
    told = reasons(
        having(a=devices), asking("p", d.request(17), constraints=[{"matchAttribute": ROOT}])
    )
    assert f"no 17 of the 80 free devices that match go together with the same {ROOT}" in told


def test_a_search_that_would_not_end_is_given_up():
    devices = [d.device(f"d{n}", consumesCounters=[counters(1, "counterSet")]) for n in range(60)]
    pool = d.resource_slice("a", devices, sharedCounters=[counters(20)])
    assert "gave up" in reasons(b.node("a"), pool, asking("p", d.request(21)))


def test_the_node_with_the_earlier_alternative_wins():
    request = one_of("gpu", big=model("big"), small=model("small", 2))
    scene = Scene(
        having(a=models("small", "small"), b=models("big")),
        asking("p", request),
        asking("q", request),
    )

    assert [d.results_of(scene.claim_of(each))[0]["request"] for each in "pq"] == [
        "gpu/big",
        "gpu/small",
    ]


def test_an_earlier_request_leaves_a_later_one_its_first_alternative():
    requests = [d.request(name="any"), one_of("best", big=model("big"), small=model("small"))]
    scene = Scene(having(a=models("big", "small")), asking("p", *requests))
    assert scene.devices("p") == ["small-1", "big-0"]


def test_all_takes_every_device_or_none():
    every = d.request(None, allocationMode="All")
    scene = Scene(
        having(a=2, b=3),
        b.pod("p", nodeSelector={b.HOSTNAME: "a"}, **ONE),
        asking("q", every),
        asking("r", every),
    )
    assert len(scene.devices("q")) == 3 and scene.pending("r")


def test_all_waits_while_any_pool_of_the_node_is_incomplete():
    half = d.resource_slice("a", 1, driver="other.example.com")
    half["spec"]["pool"]["resourceSliceCount"] = 2
    every = asking("p", d.request(None, allocationMode="All"))
    scene = Scene(having(a=2), g.later(half, deleted="2m"), every, until="1m")
    assert scene.pending("p") and scene.run("3m").devices("p") == ["gpu-0", "gpu-1"]


def test_a_distinct_attribute_passes_over_a_value_that_is_taken():
    distinct = [{"distinctAttribute": f"{d.DRIVER}/model"}]
    scene = Scene(having(a=models("x", "x", "y")), asking("p", d.request(2), constraints=distinct))
    assert scene.devices("p") == ["x-0", "y-2"]


def test_admin_access_uses_nothing_up_and_needs_its_label():
    watcher = asking("watcher", d.request(adminAccess=True))
    later = b.pod("p", arrives_after="2m", **ONE)
    scene = Scene(having(a=1), b.namespace("default"), watcher, later, until="1m")
    assert "resource.kubernetes.io/admin-access" in scene.told("watcher")

    labels = {"resource.kubernetes.io/admin-access": "true"}
    scene.change("Namespace", "default", {"metadata": {"labels": labels}})

    assert scene.run("3m").devices("watcher") == scene.devices("p") == ["gpu-0"]


def shared(value="10G", **policy):
    capacity = {"value": value, **({"requestPolicy": policy} if policy else {})}
    return [d.device("link", capacity={"rate": capacity}, allowMultipleAllocations=True)]


def rate(amount):
    return d.request(capacity={"requests": {"rate": amount}}) if amount else d.request()


@pytest.mark.parametrize(
    ("policy", "asked", "consumed"),
    [
        ({}, ["3G", "7G", "1"], ["3G", "7G", None]),
        ({}, [None, "1"], ["10G", None]),
        ({"default": "2G", "validValues": ["2G", "4G"]}, [None, "3G", "5G"], ["2G", "4G", None]),
        (
            {"default": "1G", "validRange": {"min": "1G", "step": "2G", "max": "5G"}},
            ["1", "2G", "6G"],
            ["1G", "3G", None],
        ),
    ],
)
def test_a_shared_device_serves_requests_while_their_rounded_sum_fits(policy, asked, consumed):
    scene = Scene(
        having(a=shared(**policy)), *(asking(f"p{n}", rate(e)) for n, e in enumerate(asked))
    )

    results = [d.results_of(scene.claim_of(f"p{n}")) for n in range(len(asked))]
    assert [each[0]["consumedCapacity"]["rate"] if each else None for each in results] == consumed
    assert len({each[0]["shareID"] for each in results if each}) == sum(map(bool, consumed))


def test_a_reservation_and_its_pod_consume_a_capacity_once():
    four = [d.claim_template("four", rate("4G")), reservation("r", **d.from_template("four"))]
    owner = b.pod("owner", labels={"app": "web"}, arrives_after="1m", **d.from_template("four"))
    strangers = [
        asking(n, rate(size), arrives_after="2m") for n, size in (("p", "7G"), ("q", "6G"))
    ]
    scene = Scene(having(a=shared()), four, owner, *strangers)
    assert [scene.node(each) for each in ("owner", "p", "q")] == ["a", None, "a"]


def test_a_preemptor_frees_just_enough_of_a_shared_device():
    low = [asking(f"low-{n}", rate("3G"), priority=n) for n in range(3)]
    urgent = asking("urgent", rate("5G"), priority=9, arrives_after="10s")
    scene = Scene(having(a=shared()), *low, urgent)
    assert g.victims(scene) == ["low-0", "low-1"] and scene.node("urgent") == "a"


def test_a_rule_taints_devices_until_it_is_deleted():
    spec = {"deviceSelector": {"pool": "a"}, "taint": {"key": "ill", "effect": "NoSchedule"}}
    rule = b.manifest("resource.k8s.io/v1beta2", "DeviceTaintRule", "ill", spec=spec)
    brave = asking("brave", d.request(tolerations=[{"key": "ill", "operator": "Exists"}]))
    scene = Scene(having(a=2), g.later(rule, deleted="2m"), b.pod("p", **ONE), brave, until="1m")

    assert (scene.node("p"), scene.node("brave")) == (None, "a")
    assert scene.run("3m").node("p") == "a"


def test_a_pool_counts_only_once_its_newest_generation_is_whole():
    def part(name, generation, count):
        made = d.resource_slice("a", [d.device(name)])
        made["spec"]["pool"] |= {"generation": generation, "resourceSliceCount": count}
        return made | {"metadata": {"name": name}}

    parts = [part("old", 1, 1), part("x", 2, 2), g.later(part("y", 2, 2), arrives="2m")]
    scene = Scene(b.node("a"), parts, b.pod("p", **TWO), b.pod("q", **ONE), until="1m")

    assert not scene.in_use()
    assert scene.run("3m").in_use() == [("a", "x"), ("a", "y")]


def test_a_device_that_reaches_several_nodes_is_given_once_and_freed_for_all():
    zone = {"matchExpressions": [{"key": b.ZONE, "operator": "In", "values": ["east"]}]}
    pool = wide("fabric", 1, nodeSelector={"nodeSelectorTerms": [zone]})
    nodes = [b.node("a", zone="east"), b.node("b", zone="east"), b.node("c", zone="west")]
    pods = [b.pod(f"on-{n}", nodeSelector={b.HOSTNAME: n}, runs_for="2m", **ONE) for n in "cab"]
    scene = Scene(nodes, pool, pods, until="1m")

    assert scene.nodes() == ["a"]
    assert (
        scene.claim_of("on-a")["status"]["allocation"]["nodeSelector"]
        == pool["spec"]["nodeSelector"]
    )
    assert scene.run("3m").nodes() == ["b"]


def test_an_extended_resource_is_ordinary_only_where_it_is_advertised():
    backed = d.device_class("backed", extendedResourceName="nvidia.com/gpu")
    pods = [b.pod(f"p{n}", gpus=1) for n in range(3)]
    scene = Scene(b.node("plugin", gpus=1), having(a=1), backed, pods)

    assert [scene.node(f"p{n}") for n in range(3)] == ["a", "plugin", None]
    assert scene.get("Pod", "p0", "status", "extendedResourceClaimStatus", "requestMappings") == [
        {
            "containerName": "main",
            "resourceName": "nvidia.com/gpu",
            "requestName": "container-0-request-0",
        }
    ]
    assert len(scene.items("ResourceClaim")) == 1
    assert "1 Insufficient nvidia.com/gpu, 1 cannot allocate all claims" in scene.told("p2")


@pytest.mark.parametrize(
    ("inits", "counts", "users"),
    [
        ([(2, None)], [2], ["main", "i0"]),
        ([(3, None), (4, None)], [2, 2], ["i0", "i1", "main", "i1", "i0"]),
        ([(1, "Always"), (3, None)], [1, 1, 2], ["i0", "i1", "main", "i1"]),
        ([(3, None), (1, "Always")], [1, 2], ["i1", "i0", "main", "i0"]),
    ],
)
def test_init_containers_borrow_the_devices_of_those_that_start_later(inits, counts, users):
    pod = b.pod("p", gpus=2)
    pod["spec"]["initContainers"] = [
        b.container(f"i{n}", gpus=gpus) | ({"restartPolicy": policy} if policy else {})
        for n, (gpus, policy) in enumerate(inits)
    ]
    backed = d.device_class("backed", extendedResourceName="nvidia.com/gpu")
    scene = Scene(having(a=sum(counts)), backed, pod)

    requests = scene.claim_of("p")["spec"]["devices"]["requests"]
    mappings = scene.get("Pod", "p", "status", "extendedResourceClaimStatus", "requestMappings")
    assert [each["exactly"]["count"] for each in requests] == counts
    assert [each["containerName"] for each in mappings] == users


@pytest.mark.parametrize(
    "fields",
    [
        {"attributes": {"model": {"strings": ["big"]}}},
        {
            "attributes": {"model": {"string": "big"}},
            "nodeAllocatableResourceMappings": {"cpu": {}},
        },
    ],
    ids=["list", "CPU"],
)
def test_a_device_with_an_alpha_field_is_named_as_unsupported(fields):
    assert "unsupported: " in reasons(
        having(a=[{"name": "x", **fields}]), asking("p", model("big"))
    )


def test_a_class_that_comes_later_serves_the_pods_that_wait():
    backed = d.device_class("backed", extendedResourceName="nvidia.com/gpu")
    scene = Scene(having(a=1), g.later(backed, arrives="1m"), b.pod("p", gpus=1))
    assert scene.devices("p") == ["gpu-0"]


def test_every_class_is_an_extended_resource_by_its_own_name():
    scene = Scene(having(a=3), b.pod("p", resources={"deviceclass.resource.kubernetes.io/gpu": 2}))
    assert scene.devices("p") == ["gpu-0", "gpu-1"]


def test_the_configuration_of_class_and_claim_is_copied_in_that_order():
    def opaque(text):
        return {"opaque": {"driver": d.DRIVER, "parameters": {"from": text}}}

    claim, pod = asking("p", one_of("gpu", x=d.request(of="set"), y=d.request()))
    claim["spec"]["devices"]["config"] = [opaque("claim"), opaque("y") | {"requests": ["gpu/y"]}]
    scene = Scene(having(a=1), d.device_class("set", config=[opaque("class")]), claim, pod)

    assert scene.claim_of("p")["status"]["allocation"]["devices"]["config"] == [
        opaque("class") | {"source": "FromClass", "requests": ["gpu/x"]},
        opaque("claim") | {"source": "FromClaim"},
    ]


def test_a_pod_waits_for_a_missing_claim_template_or_class_and_says_so():
    late = [d.claim("late"), d.claim_template("late"), d.device_class("late")]
    pods = [b.pod("named", **d.sharing("late")), b.pod("made", **d.from_template("late"))]
    classless = asking("classless", d.request(of="late"))
    scene = Scene(
        having(a=3), [g.later(e, arrives="2m") for e in late], pods, classless, until="1m"
    )

    assert 'could not find ResourceClaim "default/late"' in scene.told("named")
    assert "ResourceClaim not created yet" in scene.told("made")
    assert "request gpu: device class late does not exist" in scene.told("classless")
    assert scene.run("3m").nodes() == ["a"] * 3


def test_a_gang_that_shares_a_claim_goes_to_the_node_that_takes_all():
    nodes = [b.node("a", cpu=4), b.node("b", cpu=8), b.pod("filler", on="b", cpu=2, memory="15Gi")]
    slices = [d.resource_slice(each, 1) for each in "ab"]
    gang = [g.group("g", 2), *g.members("g", 2, cpu=3, **d.sharing("c"))]
    assert Scene(nodes, slices, d.claim("c"), gang).nodes("app=g") == ["b", "b"]


def test_packing_leaves_whole_nodes_to_large_claims():
    pods = [b.pod(f"p{n}", cpu=8, **ONE) for n in range(2)] + [
        b.pod("big", arrives_after="1m", **TWO)
    ]
    objects = [*BASICS, *having(a=2, b=2), b.pod("busy", on="b", cpu=1), *pods]
    assert play(objects, "2m").pending("big")
    assert play(objects, "2m", scoring="pack").node("big")


@pytest.mark.slow
def test_packing_leaves_whole_gpus_and_large_partitions():
    def mig(profile, count=1):
        where = f"device.attributes['gpu.nvidia.com'].profile.startsWith('{profile}.')"
        return d.request(count, of="mig.nvidia.com", where=where)

    slices = [each for name in "ab" for each in nvidia.slices_of(name, 2, with_mig=True)]
    small = [*asking("s0", mig("1g")), *asking("s1", mig("1g", 2))]
    large = asking("large", mig("4g"), arrives_after="1m")
    whole = [asking(f"w{n}", d.request(of="gpu.nvidia.com"), arrives_after="2m") for n in range(3)]
    objects = [*nvidia.device_classes(), *having(a=0, b=0), *slices, *small, *large]

    state = play(objects + [one for each in whole for one in each], "3m", scoring="pack")

    assert state.bound() == 6 and not state.findings


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        (
            [having(a=models("small")), asking("p", model("big"))],
            "request gpu of claim default/p: it needs 1, and 0 of 1 devices pass selector #0, "
            f"`{attribute('model')} == 'big'`",
        ),
        (
            [having(a=models("x", taints=[b.taint("ill")])), b.pod("p", **ONE)],
            "it does not tolerate the taint ill of device x-0",
        ),
        (
            [having(a=2), d.allocated(d.claim("idle"), "a", "gpu-0"), b.pod("p", **TWO)],
            "1 of the 2 that match are free; devices are taken by claim default/idle",
        ),
        (
            [
                having(a=1),
                reservation("r", status={"phase": "Available", "nodeName": "a"}, **ONE),
                b.pod("p", **ONE),
            ],
            "devices are taken by Reservation r",
        ),
    ],
    ids=["selector", "taint", "claim", "Reservation"],
)
def test_explain_names_the_request_and_what_stops_it(objects, words):
    assert words in reasons(*objects)
