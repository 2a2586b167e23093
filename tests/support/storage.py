"""Builders of storage manifests, and of the volumes that pods list."""

from tests.support import builders as b

DRIVER = "disk.example.com"
NO_PROVISIONER = "kubernetes.io/no-provisioner"
STORAGE = "storage.k8s.io/v1"


def storage_class(name="disk", provisioner=DRIVER, **fields):
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer", **fields}
    return b.manifest(STORAGE, "StorageClass", name, **fields)


def claim_spec(of="disk", size="10Gi", mode="ReadWriteOnce"):
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": size}}}
    return spec | {"storageClassName": of} if of else spec


def claim(name="data", *args, **rest):
    """Unbound. Takes the keywords of `claim_spec`."""
    return b.manifest("v1", "PersistentVolumeClaim", name, spec=claim_spec(*args, **rest))


def volume(name, of="disk", *, on=None, zone=None, size="10Gi", annotations=None, **spec):
    """Within reach of the node `on`, of a zone, or of every node."""
    spec |= {
        "storageClassName": of,
        "capacity": {"storage": size},
        "accessModes": ["ReadWriteOnce", "ReadWriteMany"],
        "csi": {"driver": DRIVER, "volumeHandle": name},
    }
    if on or zone:
        where = {"key": b.HOSTNAME if on else b.ZONE, "operator": "In", "values": [on or zone]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [where]}]}}
    return b.manifest("v1", "PersistentVolume", name, annotations=annotations, spec=spec)


def bound(name, **where):
    """A claim and its volume, which has the same name and takes the keywords of `volume`."""
    made = claim(name) | {"status": {"phase": "Bound"}}
    made["spec"]["volumeName"] = name
    made["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    kept = volume(name, claimRef={"namespace": "default", "name": name}, **where)
    return [made, kept | {"status": {"phase": "Bound"}}]


def mounts(*claims):
    return [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]


def ephemeral(*args, **rest):
    template = {"spec": claim_spec(*args, **rest)}
    return [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}]


def csi_node(name, limit=None, keys=None):
    driver = {"name": DRIVER, "nodeID": name, "topologyKeys": keys}
    driver |= {"allocatable": {"count": limit}} if limit is not None else {}
    return b.manifest(STORAGE, "CSINode", name, spec={"drivers": [driver]})


def reporting_driver():
    return b.manifest(STORAGE, "CSIDriver", DRIVER, spec={"storageCapacity": True})


def capacity(node, size, key=b.HOSTNAME):
    fields = {"storageClassName": "disk", "nodeTopology": {"matchLabels": {key: node}}}
    return b.manifest(STORAGE, "CSIStorageCapacity", f"of-{node}", capacity=size, **fields)


def attachment(volume_name, node):
    spec = {"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume_name}}
    return b.manifest(STORAGE, "VolumeAttachment", f"{volume_name}-on-{node}", spec=spec)
