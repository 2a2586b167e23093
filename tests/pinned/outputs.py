"""Pins the final objects of the acceptance cases, the examples and the demo.

When a result changes on purpose, or to pin a new case, name it. This prints what changed:

    python -m tests.pinned.outputs preemption/victim-gang-goes-whole examples/gangs demo
"""

import argparse
import difflib
import json
import re
from collections import Counter
from importlib import resources
from pathlib import Path

import yaml

import moorage
from tests.pinned import files

PINS = Path(__file__).parent / "final"
_ROOT = Path(__file__).parents[2]
_START = "2030-01-01T00:00:00Z"
_COUNTS_OF_WRITES = ("resourceVersion", "generation", "observedGeneration")
_MADE_UID = re.compile(r"00000000-0000-4000-8000-[0-9a-f]{12}")
_MADE_NAME = re.compile(r"(.+-)(?:[bcdfghjklmnpqrstvwxz24-9]{5}|[0-9a-f]{5}|[0-9a-f]{20})")
_MOVE_NAME = re.compile(r"move-[0-9a-f]{20}")


def output_of(name):
    """Simulates a case, and returns its final objects in comparable form."""
    if name == "demo":
        result = moorage.simulate(resources.files("moorage.cli") / "demo.yaml", until="30m")
    elif name.startswith("examples/"):
        path = _ROOT / f"{name}.yaml"
        command = re.search(r"# +moorage simulate .*", path.read_text())[0]
        result = moorage.simulate(path, **dict(re.findall(r"--(\w+) (\S+)", command)))
    else:
        text = (_ROOT / "tests/acceptance/cases" / f"{name}.yaml").read_text()
        case = yaml.load(text, yaml.CSafeLoader)
        result = moorage.simulate(case["objects"], start=_START, until=case["until"])
    return comparable(result.objects)


def comparable(objects):
    """Returns objects by kind and name, without what only the order of writes decides.

    Versions are dropped, conditions are sorted, and each object's Events become sorted lines.
    A generated name becomes `web-#2`, for the second of that prefix, and a UID names its object.
    """
    by_title = {}
    for each in json.loads(_with_aliases(objects), object_hook=_without_order):
        if each["kind"] == "Event":
            fields = ("lastTimestamp", "type", "reason", "action", "reportingComponent", "message")
            lines = by_title.setdefault(f"Events of {_title(each['involvedObject'])}", [])
            lines.append(" | ".join(str(each.get(field, "")) for field in fields))
            lines.sort()
        else:
            title = _title(_reference(each))
            by_title[f"{title} ({each['apiVersion']})" if title in by_title else title] = each
    return dict(sorted(by_title.items()))


def differences(pinned, today):
    """Returns a unified diff for each object that differs, or empty text."""
    lines = []
    for title in sorted(pinned.keys() | today.keys()):
        if pinned.get(title) != today.get(title):
            old, new = (
                yaml.safe_dump(side[title], width=200).splitlines() if title in side else []
                for side in (pinned, today)
            )
            lines += difflib.unified_diff(
                old, new, fromfile=f"pinned: {title}", tofile=f"today: {title}", lineterm=""
            )
    return "\n".join(lines)


def _with_aliases(objects):
    """Returns the objects as JSON, with an alias for each generated name and UID."""
    references = (each.get("involvedObject") or _reference(each) for each in objects)
    by_uid = {each.get("uid", ""): each for each in references}
    names, uids, seen = {}, {}, Counter()
    # The simulator's UIDs rise with the time of creation.
    for uid, each in sorted(by_uid.items()):
        if each["name"] not in names and (made := _MADE_NAME.fullmatch(each["name"])):
            prefix = _replaced(made[1], names)
            seen[prefix] += 1
            names[each["name"]] = f"{prefix}#{seen[prefix]}"
        title = _MADE_UID.sub("UID", _replaced(_title(each), names))
        seen[title] += 1
        uids[uid] = f"<UID {seen[title]} of {title}>"
    text = _MOVE_NAME.sub("move-#gone", _replaced(json.dumps(objects), names))
    return _MADE_UID.sub(lambda uid: uids.get(uid[0], "<UID of what is gone>"), text)


def _replaced(text, names):
    for name in sorted(names, key=len, reverse=True):
        text = text.replace(name, names[name])
    return text


def _without_order(fields):
    if isinstance(fields.get("conditions"), list):
        fields["conditions"].sort(key=lambda each: each.get("type", ""))
    return {key: value for key, value in fields.items() if key not in _COUNTS_OF_WRITES}


def _reference(obj):
    return {**obj["metadata"], "kind": obj["kind"]}


def _title(reference):
    name = "/".join(filter(None, (reference.get("namespace"), reference["name"])))
    return f"{reference['kind']} {name}"


def main():
    parser = argparse.ArgumentParser(description="Pin today's output of the named cases.")
    parser.add_argument("names", nargs="+", help="FOLDER/CASE, examples/NAME or demo")
    for name in parser.parse_args().names:
        path, today = PINS / f"{name}{files.SUFFIX}", output_of(name)
        change = differences(files.load(path), today) if path.exists() else "newly pinned"
        print(f"{name}: {change or 'unchanged'}")
        if change:
            files.save(path, today)


if __name__ == "__main__":
    main()
