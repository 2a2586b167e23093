"""What goes into the report, checked without a browser."""

import base64
import gzip
import json
import random
import re
from pathlib import Path

import pytest

import moorage
from moorage.reading import read_paths
from moorage.report.page import document, node_map
from moorage.report.page.listing import Item, listing
from moorage.report.page.recorder import Recorder
from moorage.report.page.series import Series
from moorage.report.stranded import CAUSES, USABLE, stranded
from moorage.sandbox import nvidia
from moorage.simulation.driver import Simulation
from moorage.simulation.options import options_from
from moorage.simulation.output import final_objects
from tests.provisioning.objects import request
from tests.support import devices, kueue
from tests.support.builders import job, node, pod
from tests.support.reservations import reservation

EXAMPLES = Path(__file__).parents[2] / "examples"
DEMO = Path(moorage.__file__).parent / "cli" / "demo.yaml"


@pytest.fixture
def simulation_of(tmp_path):
    def make(source, until=None, scoring="spread"):
        if isinstance(source, list):
            (tmp_path / "input.json").write_text(json.dumps(source))
            source = tmp_path / "input.json"
        return Simulation(read_paths([source]), options_from(None, until, scoring, "--"))

    return make


@pytest.fixture
def record(simulation_of):
    return lambda *arguments: data_in(html_of(simulation_of(*arguments)))


def html_of(simulation):
    recorder = Recorder(simulation)
    simulation.run()
    return recorder.html()


def data_in(html):
    encoding, text = re.search(r'data-encoding="(\w+)">([^<]*)</script>', html).groups()
    return json.loads(text if encoding == "json" else gzip.decompress(base64.b64decode(text)))


def gpus_by_node(data, frame=-1):
    names, tiles, frame = data["map"]["names"], data["map"]["tiles"], data["map"]["frames"][frame]
    return {names[n]: tiles[t][2] for n, t in zip(frame["names"], frame["tiles"], strict=True)}


def rows_of(listed):
    return [(at, listed["kinds"][k], n, listed["messages"][m]) for at, k, n, m in listed["rows"]]


def crowd(seed):
    dice = random.Random(seed)
    sizes = [{"gpu_share": 30}, {"gpu_share": 60}, {"gpus": 1}, {"gpus": 2}]
    times = (
        {"arrives_after": f"{dice.randrange(1, 999)}s", "runs_for": dice.choice(["2m", "1h"])}
        for _ in range(60)
    )
    pods = [
        pod(f"p{at}", cpu=dice.choice([1, 4]), **dice.choice(sizes), **each)
        for at, each in enumerate(times)
    ]
    return [*(node(f"n{at}", cpu=8, shared_gpus=4) for at in range(4)), node("w", gpus=4), *pods]


def test_a_hold_and_the_pod_that_takes_it_count_once(record):
    cpu = record(EXAMPLES / "reservations.yaml")["history"]["resources"][0]

    assert cpu["series"] == [[0, 600], [0, 6], [6, 0], [8, 8]]


def test_nodes_on_order_are_held_before_they_are_capacity(record):
    data = record(EXAMPLES / "provisioning.yaml", "10m")

    _, running, held, capacity = data["history"]["resources"][0]["series"]
    assert (running, held, capacity) == ([0, 0, 16], [16, 16, 0], [0, 16, 16])
    assert list(gpus_by_node(data, 0).values()) == [[[8, 0, 100, USABLE]]] * 2
    assert [row[1:3] for row in rows_of(data["pending"])] == [
        ("ProvisioningRequest", "default/too-big")
    ]


def test_the_map_gives_each_device_and_what_strands_it(record):
    objects = [
        *(node("shared", cpu=64, shared_gpus=1), pod("running", gpu_share=70, on="shared")),
        *(node("starved", cpu=1, shared_gpus=2), pod("waiting", cpu=2, gpu_share=50)),
    ]

    assert gpus_by_node(record(objects)) == {
        "shared": [[1, 70, 0, CAUSES.index("in pieces too small")]],
        "starved": [[2, 0, 0, CAUSES.index("on nodes short of CPU")]],
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_map_agrees_with_the_summary_and_with_a_recount(simulation_of, seed):
    simulation = simulation_of(crowd(seed), "20m")

    data = data_in(html_of(simulation))

    runs = [run for runs in gpus_by_node(data).values() for run in runs]
    idle = sum(count * (100 - used - held) for count, used, held, why in runs if why != USABLE)
    assert idle == sum(stranded(simulation.engine).by_cause.values()) > 0
    pods = (each for each in final_objects(simulation.server) if each["kind"] == "Pod")
    running = (each["spec"] for each in pods if each["status"]["phase"] == "Running")
    limits = [spec["containers"][0]["resources"]["limits"] for spec in running]
    asked = sum(
        int(a.get("koordinator.sh/gpu", 0)) + 100 * int(a.get("nvidia.com/gpu", 0)) for a in limits
    )
    assert sum(count * used for count, used, _, _ in runs) == asked
    assert data["history"]["resources"][0]["series"][1][-1] == asked / 100
    assert 5 < len(data["map"]["frames"]) <= node_map._MOST_FRAMES + 1


@pytest.mark.slow
@pytest.mark.parametrize(("source", "scoring"), [(DEMO, "spread"), (crowd(9), "pack")])
def test_recording_changes_no_decision(simulation_of, source, scoring):
    plain, recorded = (simulation_of(source, "30m", scoring) for _ in range(2))

    plain.run()
    html_of(recorded)

    assert list(final_objects(recorded.server)) == list(final_objects(plain.server))


def test_queues_waits_and_the_timeline_follow_a_reclaim(record):
    data = record(EXAMPLES / "queueing.yaml", "40m")

    vision = next(row for row in data["queues"] if row["queue"] == "vision")
    assert (vision["quota"], vision["peak"], vision["series"][1]) == (4, 8, [8, 0, 8])
    assert [row[:2] for row in rows_of(data["timeline"])] == [
        *((0, "Admission"), (600, "Preemption"), (630, "Admission"), (1830, "Admission"))
    ]
    assert data["waits"]["workloads"]["counts"] == [1, 0, 1, 0, 0, 1, 0, 0, 0]
    assert data["history"]["pending"][2] == [0, 2, 1, 0]


def test_a_waiting_workload_has_its_place_and_who_holds_the_quota(record):
    first, second = kueue.workload("first", 2), kueue.workload("second", 2)

    data = record([node("n"), kueue.flavor(), *kueue.queue(cpu=2), first, second])

    ((_, kind, name, why),) = rows_of(data["pending"])
    assert (kind, name) == ("Workload", "default/second")
    assert why.startswith("Number 1 in team: ") and why.endswith("held by default/first")


def test_the_map_says_who_has_gpus_of_either_kind_and_for_whom_they_are_held(record):
    objects = [
        node("plain", gpus=4),
        job("train", parallelism=2, gpus=1, on="plain"),
        pod("no-gpu"),
    ]
    objects += [
        reservation("launch", gpus=2, nodeSelector={"kubernetes.io/hostname": "plain"}),
        pod("web", gpus=1, labels={"app": "web"}),
    ]
    objects += [node("sliced"), *nvidia.device_classes(), *nvidia.slices_of("sliced", 2)]
    objects += [devices.claim_template("one", devices.request(of="gpu.nvidia.com"))]
    objects += [pod("claimant", **devices.from_template("one"))]

    drawn = record(objects)["map"]

    casts = (drawn["casts"][at] for at in drawn["frames"][-1]["casts"])
    assert [sorted(drawn["users"][at] for at in cast) for cast in casts] == [
        [
            ["Job default/train", 2, ""],
            ["Pod default/web", 1, ""],
            ["Reservation launch", 1, "Reservation"],
        ],
        [["Pod default/claimant", 1, ""]],
    ]


def test_a_request_of_another_class_is_said_to_wait_for_its_own_controller(record):
    ((*_, why),) = rows_of(record([request("theirs", "queued.example.com", worker=1)])["pending"])

    assert "another controller" in why


def test_the_page_has_no_environment_commands_annotations_or_secret_data(simulation_of):
    private = {"env": [{"name": "KEY", "value": "PRIVATE"}], "command": ["PRIVATE"]}
    placed, waiting = pod("placed", annotations={"a": "PRIVATE"}), pod("waiting", cpu=99)
    job = kueue.job("queued", 99)
    for spec in (placed["spec"], waiting["spec"], job["spec"]["template"]["spec"]):
        spec["containers"][0] |= {**private, "args": ["PRIVATE"], "image": "PRIVATE"}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
    secret |= {"stringData": {"k": "PRIVATE"}, "data": {"k": "UFJJVkFURQ=="}}
    objects = [node("n"), kueue.flavor(), *kueue.queue(cpu=2), placed, waiting, job, secret]

    text = json.dumps(data_in(html_of(simulation_of(objects))))

    assert "default/waiting" in text and "default/queued" in text
    assert "PRIVATE" not in text and "UFJJVkFURQ" not in text


def test_thinning_keeps_the_spikes_and_the_ends():
    series = Series(1)
    for second in range(10_000):
        series.add(second, ({4321: 999, 7654: 0}.get(second, 5 + second % 3),))

    times, values = series.columns(90)

    assert len(times) <= 93 and (times[0], times[-1]) == (0, 9999)
    assert (times[values.index(999)], times[values.index(0)]) == (4321, 7654)


def test_a_list_that_would_swell_the_page_is_cut_and_keeps_its_total(monkeypatch):
    monkeypatch.setattr(document, "_MOST_PLAIN_BYTES", 1000)
    monkeypatch.setattr(document, "_MOST_DATA_BYTES", 10_000)
    dice = random.Random(0)
    items = [Item(0, "Pod", f"p{at}", f"{dice.getrandbits(256):x}") for at in range(1000)]

    data = data_in(document.document({"pending": listing(items), "timeline": listing(items[:5])}))

    assert (data["pending"]["total"], len(data["timeline"]["rows"])) == (1000, 5)
    assert rows_of(data["pending"]) == items[:125]
