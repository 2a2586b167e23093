"""The rules of the engine's shape, which `docs/architecture.md` states."""

import ast
import graphlib
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import moorage
from moorage import plugins
from moorage.holds import policy
from moorage.ledger.hold_policy import HoldPolicy
from moorage.ledger.ledger import Ledger
from moorage.ledger.occupants import Hold
from tests.faults.world import World

SOURCE = Path(moorage.__file__).parent
FEATURES = ("scheduling", "reservations", "provisioning", "queueing", "descheduling")
CORE = ("job_kinds", "cluster", "ledger", "placement", "holds", "binder", "disruption", "plans")
ENGINE = (*CORE, "cycle", "feature", *FEATURES, "status", "engine")


def modules_of(*packages):
    patterns = (pattern for each in packages for pattern in (f"{each}.py", f"{each}/**/*.py"))
    for path in sorted(path for pattern in patterns for path in SOURCE.glob(pattern)):
        parts = path.relative_to(SOURCE.parent).with_suffix("").parts
        yield ".".join(parts).removesuffix(".__init__"), ast.parse(path.read_text())


@pytest.mark.parametrize("package", [*FEATURES, "holds", "disruption", "plans", "cycle"])
def test_there_is_no_import_circle_even_for_types(package):
    imports = {}
    for module, tree in modules_of(package):
        found = [each for each in ast.walk(tree) if isinstance(each, ast.ImportFrom)]
        imports[module] = {each.module for each in found}
        imports[module] |= {f"{each.module}.{name.name}" for each in found for name in each.names}

    assert list(graphlib.TopologicalSorter(imports).static_order())


@pytest.mark.parametrize("feature", FEATURES)
def test_the_folders_of_a_feature_import_each_other_in_no_circle(feature):
    folders = [each.parent.name for each in (SOURCE / feature).glob("*/__init__.py")]
    imports = {}
    for folder in folders:
        nodes = (each for _, tree in modules_of(f"{feature}/{folder}") for each in ast.walk(tree))
        found = {f"{each.module}." for each in nodes if isinstance(each, ast.ImportFrom)}
        imports[folder] = {
            other
            for other in folders
            if other != folder
            and any(each.startswith(f"moorage.{feature}.{other}.") for each in found)
        }

    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(folders)


def test_no_class_name_has_two_meanings():
    public = {getattr(plugins, name) for name in plugins.__all__}
    public = {(each.__module__, each.__name__) for each in public if isinstance(each, type)}
    homes, aliases = defaultdict(list), defaultdict(list)
    for module, tree in modules_of(*ENGINE):
        for each in tree.body:
            if isinstance(each, ast.ClassDef) and (module, each.name) not in public:
                homes[each.name].append(module)
            elif isinstance(each, ast.Assign):
                aliases[ast.unparse(each.targets[0])].append(module)
    meanings = {name: homes[name] + aliases[name] for name in homes if not name.startswith("_")}

    assert {name: modules for name, modules in meanings.items() if len(modules) > 1} == {}


def test_the_manual_has_each_kind_of_hold_as_its_policy_is():
    manual = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    for each in vars(policy).values():
        if isinstance(each, HoldPolicy) and each is not policy.TRIAL:
            flags = [
                "yes" if f else "no" for f in (each.yields_to_priority, each.leaves_with_victim)
            ]
            cells = [each.after_use, each.when_lost, each.recheck, *flags]
            [row] = [line for line in manual.splitlines() if line.startswith(f"| {each.name} |")]
            assert row.endswith(f"| {' | '.join(cells)} |")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(0, 64, 8))
def test_only_the_holds_package_adds_or_removes_a_hold_for_good(seed, monkeypatch):
    """These seeds play every theme together."""
    change, tell = Ledger._change, Ledger._tell_of_occupant
    movers, told, strangers = {}, [], set()

    def noting(ledger, occupant, standing):
        if type(occupant) is Hold and (standing is None) != (occupant.standing is None):
            frame, files = sys._getframe(1), []
            while frame is not None:
                files.append(Path(frame.f_code.co_filename))
                frame = frame.f_back
            ours = (each.relative_to(SOURCE) for each in files if each.is_relative_to(SOURCE))
            callers = (each for each in ours if each.parts[0] not in ("ledger", "placement"))
            movers[occupant, standing is None] = next(callers)
        change(ledger, occupant, standing)

    def telling(ledger, occupant, before):
        if type(occupant) is Hold and (before is None) != (occupant.standing is None):
            told.append(mover := movers[occupant, occupant.standing is None])
            strangers.update([mover] if mover.parts[0] != "holds" else [])
        tell(ledger, occupant, before)

    monkeypatch.setattr(Ledger, "_change", noting)
    monkeypatch.setattr(Ledger, "_tell_of_occupant", telling)

    assert not World(seed).play()
    assert told and not strangers
