"""Generated volumes, claims and classes, and the pods' use of them."""

from tests.support.builders import ZONE, manifest
from tests.support.generate.dice import NODE_LABELS, present
from tests.support.generate.pods import node_term

DRIVERS = ("disk.example.com", "file.example.com")
CLAIMS = 8
STORAGE = "storage.k8s.io/v1"


def storage_classes(dice):
    def storage_class(name, provisioner, mode="WaitForFirstConsumer", **more):
        fields = {"provisioner": provisioner, "volumeBindingMode": mode, **more}
        return manifest(STORAGE, "StorageClass", name, **fields)

    zones = [{"matchLabelExpressions": [{"key": ZONE, "values": dice.subset(NODE_LABELS[ZONE])}]}]
    return [
        storage_class("at-once", DRIVERS[0], "Immediate"),
        storage_class("local", "kubernetes.io/no-provisioner"),
        storage_class("zonal", DRIVERS[0], allowedTopologies=zones),
    ]


def csi_node(dice, name):
    drivers = [
        present(name=driver, nodeID=name, allocatable=dice.chance(0.7) and {"count": count})
        for driver, count in zip(DRIVERS, (dice.randint(0, 2), 1), strict=True)
    ]
    return manifest(STORAGE, "CSINode", name, spec={"drivers": drivers})


def claim_and_volume(dice, index):
    """Mostly a bound pair; sometimes a claim that waits, or one that no pod can use."""
    modes = [dice.pick("ReadWriteOnce", "ReadWriteOnce", "ReadWriteOncePod")]
    spec = {"accessModes": modes, "volumeMode": "Filesystem"}
    claim = manifest("v1", "PersistentVolumeClaim", f"data-{index}", namespace="default")
    claim["spec"] = spec | {"resources": {"requests": {"storage": dice.pick("1Gi", "2Gi")}}}
    volume = _volume(dice, index, spec)
    if dice.uses("unbound claims", 0.35):
        claim["spec"]["storageClassName"] = dice.pick("at-once", "local", "local", "zonal", "gone")
        volume["spec"]["storageClassName"] = dice.pick("local", "local", "zonal")
        return [claim, volume | {"status": {"phase": "Available"}}]
    claim["spec"]["volumeName"] = f"pv-{index}"
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    claim["status"] = {"phase": "Bound"}
    volume["spec"]["claimRef"] = {"namespace": "default", "name": f"data-{index}"}
    match dice.uses("broken claims", 0.2) and dice.randrange(4):
        case False:
            pass
        case 0:
            return [claim]
        case 1:
            claim["status"] = {"phase": "Lost"}
        case 2:
            del claim["metadata"]["annotations"]
        case 3:
            claim["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    return [claim, volume | {"status": {"phase": "Bound"}}]


def _volume(dice, index, spec):
    label = dice.pick(ZONE, "failure-domain.beta.kubernetes.io/zone")
    zones = dice.uses("zone labels", 0.4) and {label: "__".join(dice.subset(NODE_LABELS[ZONE]))}
    terms = [term for term in dice.some(lambda: node_term(dice)) if term]
    spec = spec | present(
        capacity={"storage": dice.pick("1Gi", "2Gi", "3Gi")},
        # Two volumes may be one disk.
        csi={"driver": dice.pick(*DRIVERS, DRIVERS[0]), "volumeHandle": f"h{index % 6}"},
        nodeAffinity=bool(terms)
        and dice.chance(0.5)
        and {"required": {"nodeSelectorTerms": terms}},
    )
    return manifest("v1", "PersistentVolume", f"pv-{index}", labels=zones or None, spec=spec)


def pod_volumes(dice, namespace):
    sources = []
    if dice.uses("claims", 0.4 if namespace == "default" else 0.03):
        claims = dice.subset(range(CLAIMS))
        sources += [{"persistentVolumeClaim": {"claimName": f"data-{each}"}} for each in claims]
    if dice.uses("disks", 0.2):
        sources.append(_disk(dice))
    if dice.uses("ephemeral", 0.02):
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        sources.append({"ephemeral": {"volumeClaimTemplate": {"spec": spec}}})
    return [{"name": f"v{index}", **source} for index, source in enumerate(sources)]


def _disk(dice):
    name, access = dice.pick("d1", "d1", "d2"), {"readOnly": dice.chance(0.5)}
    iscsi = {"iqn": f"iqn.2030-01.com.example:{name}", "targetPortal": "portal:3260", "lun": 0}
    rbd = {"image": name, "pool": dice.pick("p", "p", "q"), "monitors": dice.subset("xyz")}
    return dice.pick(
        {"gcePersistentDisk": {"pdName": name} | access},
        {"awsElasticBlockStore": {"volumeID": name} | access},
        {"iscsi": iscsi | access},
        {"rbd": rbd | access},
    )
