"""Quota for claimed devices, by `deviceClassMappings`."""

import pytest

from moorage.kube.errors import InputError
from tests.support import builders as b
from tests.support import devices as d
from tests.support import kueue as k
from tests.support.acceptance import play
from tests.support.bookings import booking

GPUS = "example.com/gpu"
MAPPING = {"name": GPUS, "deviceClassNames": ["gpu"]}


def at(until, *objects, quota=4, mappings=(MAPPING,)):
    groups = [k.group(std=99), k.group(GPUS, cards=quota)]
    cluster = [
        b.node("a", cpu=16),
        d.resource_slice("a", 8),
        d.device_class(extendedResourceName="nvidia.com/gpu"),
        k.configuration(resources={"deviceClassMappings": list(mappings)}),
        *(k.flavor(), k.flavor("cards"), *k.queue(groups=groups)),
    ]
    state = play([*cluster, *objects], until)
    assert not state.findings
    return state


def usage(state, job):
    path = ("status", "admission", "podSetAssignments", 0, "resourceUsage")
    return state.get("Workload", state.workload(job), *path)


def test_claims_and_extended_resources_draw_on_one_quota_and_admin_access_on_none():
    requests = d.request(1), d.request(2, name="watch", adminAccess=True)
    state = at(
        "1m",
        b.namespace("default", {"resource.kubernetes.io/admin-access": "true"}),
        d.claim_template("one", *requests),
        k.job("claims", parallelism=2, **d.from_template("one")),
        k.job("extended", gpus=2, after="5s"),
        k.job("late", gpus=1, after="10s"),
    )

    assert usage(state, "claims") == {"cpu": "2", GPUS: "2"}
    assert usage(state, "extended") == {"cpu": "1", GPUS: "2"}
    assert [state.bound(f"app={each}") for each in ("claims", "extended", "late")] == [2, 1, 0]
    assert GPUS in state.message("Workload", state.workload("late"), "QuotaReserved")


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("claims", "request_", "words"),
    [
        (d.from_template("t"), d.request(of="other"), "DeviceClass other is not mapped in DRA"),
        (d.sharing("t"), d.request(), "resourceClaimName"),
        (d.from_template("u"), d.request(), "ResourceClaimTemplate u of podset main doesn't"),
        (d.from_template("t"), d.request(None, allocationMode="All"), "allocationMode All"),
        (
            d.from_template("t"),
            {"name": "gpu", "firstAvailable": [{"name": "any", "deviceClassName": "gpu"}]},
            "firstAvailable",
        ),
    ],
)
def test_what_quota_cannot_count_is_misconfigured(claims, request_, words):
    state = at("10s", d.claim_template("t", request_), d.claim("t"), k.job("j", **claims))

    workload = state.workload("j")
    assert state.reason("Workload", workload, "QuotaReserved") == "Misconfigured"
    assert words in state.message("Workload", workload, "QuotaReserved")


def test_a_waiting_job_follows_its_template():
    job = k.job("j", **d.from_template("t"))
    large, small = (d.claim_template("t", d.request(count)) for count in (5, 3))
    objects = [job, k.until("20s", k.at("10s", large)), k.at("30s", small)]

    assert not usage(at("25s", *objects), "j")
    assert usage(at("40s", *objects), "j")[GPUS] == "3"


@pytest.mark.parametrize("swapped", [d.request(5), d.request(of="unmapped")], ids=["more", "other"])
def test_a_template_that_is_replaced_after_admission_gets_nothing_past_the_quota(swapped):
    state = at(
        "1m",
        d.device_class("unmapped"),
        k.until("10s", d.claim_template("t")),
        k.at("10s", d.claim_template("t", swapped)),
        k.job("j", completions=2, runs_for="20s", **d.from_template("t")),
    )

    first, second = state.items("Pod")
    assert first["status"]["phase"] == "Succeeded" and state.pending(second["metadata"]["name"])
    assert "has no quota for that" in second["status"]["conditions"][0]["message"]


def test_a_booking_needs_quota_for_its_devices():
    def phase(count):
        booked = booking("r", 5, cpu=1, pod_labels={f"{k.K}queue-name": "team"}, **claims)
        state = at("1m", d.claim_template("t", d.request(count)), booked)
        return state.get("Reservation", "r", "status", "phase")

    claims = d.from_template("t")

    assert (phase(4), phase(5)) == ("Waiting", "Pending")


@pytest.mark.parametrize(
    ("mappings", "words"),
    [
        ([MAPPING | {"sources": [{"counter": {}}]}], r"deviceClassMappings\[0\].sources"),
        ([MAPPING, MAPPING | {"name": "example.com/other"}], "'gpu' is mapped twice"),
        ([MAPPING | {"name": "cpu"}], r"deviceClassMappings\[0\].name"),
    ],
)
def test_a_wrong_mapping_is_refused_by_name(mappings, words):
    with pytest.raises(InputError, match=words):
        at("1s", mappings=mappings)
