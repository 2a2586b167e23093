"""Any story, with devices: its nodes get slices, and its pods and templates claim from them."""

import json

from tests.faults.facts import DEVICES
from tests.faults.stories import Author, Story
from tests.provisioning import objects as p
from tests.support import builders as b
from tests.support import devices as d
from tests.support import kueue as k
from tests.support import manifests as m

_MOST_CLAIMED = 3
_CELLS = {"whole": "ab", "left": "a", "right": "b"}


def with_devices(story, dice):
    objects = json.loads(json.dumps(story.objects))
    counts = [dice.choice(each) for each in ([0], [0, 1, 1], [1, 2], [1, 2], [2, 2, _MOST_CLAIMED])]
    as_extended = dice.choice([(), (), (1, 3), (2, 4)])
    for spec in _pod_specs([each for each in objects if each["kind"] != "DaemonSet"]):
        # Alike pods ask alike, as a request's consumers and a gang's members must.
        cpus = min(4, m.requests({"spec": spec})["cpu"] // 1000)
        _claim(spec, counts[cpus], is_extended=cpus in as_extended)
    templates = [d.claim_template(f"gpus-{n}", d.request(n)) for n in range(1, _MOST_CLAIMED + 1)]
    added = [d.device_class(extendedResourceName=DEVICES), *templates]
    added += _equip(objects, dice)
    added += _charge(objects, dice)
    if dice.random() < 0.5:
        added += _partitions(Author(dice, ["devices"]))
    kinds = dice.choice([[], [], ["restart_driver"], ["delete_claim"], ["restart_driver"] * 2])
    mishaps = [(dice.randrange(story.storm), each) for each in kinds]
    return Story([*story.themes, "devices"], added + objects, story.mishaps + mishaps, story.storm)


def _pod_specs(value):
    if isinstance(value, dict) and "containers" in value:
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _pod_specs(each)


def _claim(spec, count, *, is_extended):
    if count and is_extended:
        resources = spec["containers"][0]["resources"]
        for field in ("requests", "limits"):
            resources.setdefault(field, {})[DEVICES] = str(count)
    elif count:
        spec |= d.from_template(f"gpus-{count}")


def _equip(objects, dice):
    """Each node's label tells the checks how many devices it has."""
    slices, attach_time = {}, dice.choice([None, None, None, "3s"])
    for each in objects:
        meta = each.get("metadata")
        if each["kind"] == "Node":
            pool = slices.setdefault(
                meta["name"], d.resource_slice(meta["name"], dice.randint(2, 4))
            )
            meta["labels"][DEVICES] = str(len(pool["spec"]["devices"]))
        elif each["kind"] == "MachineDeployment":
            notes, count, labels = meta["annotations"], dice.randint(2, 4), f"{p.CAPACITY}labels"
            notes |= {f"{p.CAPACITY}dra-driver": d.DRIVER, f"{p.CAPACITY}gpu-count": str(count)}
            notes[labels] = f"{notes.get(labels, '')},{DEVICES}={count}"
    for pool in slices.values() if attach_time else ():
        pool["metadata"]["annotations"] = {"moorage.dev/attach-time": attach_time}
        pool["spec"]["devices"][-1] |= {
            "bindingConditions": ["Attached"],
            "bindingFailureConditions": ["Broken"],
        }
    return slices.values()


def _charge(objects, dice):
    """Devices have the flavors of the CPUs."""
    for queue in (each for each in objects if each["kind"] == "ClusterQueue"):
        group = queue["spec"]["resourceGroups"][0]
        group["coveredResources"].append(DEVICES)
        for flavor in group["flavors"]:
            flavor["resources"].append(
                {"name": DEVICES, "nominalQuota": dice.choice([4, 6, 99, 99])}
            )
    resources = {"deviceClassMappings": [{"name": DEVICES, "deviceClassNames": ["gpu"]}]}
    if given := next((each for each in objects if each["kind"] == "Configuration"), None):
        given["resources"] = resources
        return []
    return [k.configuration(resources=resources)]


def _partitions(author):
    """Pods that claim or share parts of one card, which both of two nodes reach."""

    def counters(cells):
        return {cell: {"value": "1"} for cell in cells}

    parts = [
        d.device(name, {"cells": len(cells)})
        | {"consumesCounters": [{"counterSet": "card", "counters": counters(cells)}]}
        for name, cells in _CELLS.items()
    ]
    card = [{"name": "card", "counters": counters("ab")}]
    pool = d.resource_slice("rack", parts, driver="parts.example.com", sharedCounters=card)
    near = {"key": b.HOSTNAME, "operator": "In", "values": ["n0", "n1"]}
    del pool["spec"]["nodeName"]
    pool["spec"]["nodeSelector"] = {"nodeSelectorTerms": [{"matchExpressions": [near]}]}
    objects = [pool, d.device_class("part", "parts.example.com")]
    for cells in (1, 2):
        request = d.request(of="part", where=f"device.attributes[device.driver].cells == {cells}")
        objects += [d.claim_template(f"part-{cells}", request), d.claim(f"common-{cells}", request)]
    for n in author.some(2, 5):
        cells = author.one(1, 1, 2)
        claims = author.one(d.from_template(f"part-{cells}"), d.sharing(f"common-{cells}"))
        # They all end, as a plan may rightly keep others waiting behind a pod that never does.
        shape = author.shape(
            "parts", cpu=1, memory=None, runs_for=author.one("20s", "60s"), **claims
        )
        objects.append(author.late(b.pod(f"part{n}", **shape)))
    return objects
