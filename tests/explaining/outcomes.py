"""Reads and changes plain manifests as kubectl would, with none of the code under test."""

from tests.support import manifests as m

DEFRAGMENT = {
    "apiVersion": "descheduler/v1alpha2",
    "kind": "DeschedulerPolicy",
    "profiles": [{"name": "default", "plugins": {"balance": {"enabled": ["Defragment"]}}}],
}


def conditions(body):
    return {each.get("type"): each for each in body.get("status", {}).get("conditions", ())}


def is_true(body, *types):
    return any(conditions(body).get(each, {}).get("status") == "True" for each in types)


def waiting_in(objects):
    """By `KIND/NAMESPACE/NAME`. Of pods that are alike, only the first."""
    waiting, looks = {}, set()
    for each in (each for each in objects if _waits(each)):
        meta = each["metadata"]
        look = repr([each["spec"], *map(meta.get, ("namespace", "labels", "annotations"))])
        if each["kind"] != "Pod" or look not in looks:
            parts = (each["kind"], meta.get("namespace"), meta["name"])
            waiting["/".join(filter(None, parts))] = each
        looks.add(look)
    return waiting


def _waits(body):
    kind, phase = body["kind"], body.get("status", {}).get("phase")
    if kind == "Pod":
        return _is_live(body) and not m.node_of(body)
    if kind == "Workload":
        # Kubernetes has a kind of this name too, which only describes gangs.
        return body["apiVersion"].startswith("kueue") and not is_true(body, "Admitted", "Finished")
    if kind == "ProvisioningRequest":
        return not is_true(body, "Provisioned", "Failed")
    return kind == "Reservation" and phase == "Pending"


def _is_live(pod):
    return not m.is_finished(pod) and "deletionTimestamp" not in pod["metadata"]


def has_started(subject, objects):
    kind, namespace, name = subject
    if kind == "Job":
        pods = [each for each in objects if each["kind"] == "Pod" and _is_live(each)]
        own = [each for each in pods if m.labels_of(each).get("job-name") == name]
        return bool(own) and all(map(m.node_of, own))
    [found] = [each for each in objects if _key(each) == (kind.rpartition(" ")[2], namespace, name)]
    if kind == "Pod":
        return bool(m.node_of(found))
    if kind not in ("Reservation", "Workload", "ProvisioningRequest"):
        kept = _without(objects, found)
        own = [each for each in objects if each["kind"] == "Pod" and each not in kept]
        return any(map(_is_live, own)) and all(map(m.node_of, filter(_is_live, own)))
    if kind == "Reservation":
        return bool(found["status"].get("nodeName"))
    return is_true(found, "Admitted", "Provisioned")


def changed(objects, remedy, now):
    if remedy.kind == "moves":
        return [*(each for each in objects if each["kind"] != DEFRAGMENT["kind"]), DEFRAGMENT]
    for verb, body in remedy.change.edits:
        old = next((each for each in objects if _key(each) == _key(body)), None)
        if verb == "patch":
            _merge(old, body)
        else:
            new = {**body, "metadata": {**body["metadata"], "creationTimestamp": now}}
            objects = [*_without(objects, old), new]
    return objects


def _without(objects, gone):
    """And without what it owns."""
    if gone is None:
        return objects
    left = [each for each in objects if each is not gone]
    for each in list(left):
        owners = each.get("metadata", {}).get("ownerReferences", ())
        if any(ref["uid"] == gone["metadata"]["uid"] for ref in owners):
            left = _without(left, each)
    return left


def _key(body):
    meta = body.get("metadata", {})
    return body["kind"], meta.get("namespace", ""), meta.get("name")


def _merge(body, patch):
    for key, value in patch.items():
        if value is None:
            body.pop(key, None)
        elif isinstance(value, dict):
            _merge(body.setdefault(key, {}), value)
        else:
            body[key] = value
