"""`python -m chart.generate` writes the chart's permissions from `moorage.kube.rbac`."""

from pathlib import Path

import yaml

from moorage.kube import rbac

RULES = Path(__file__).with_name("rules.yaml")
_HEADER = "# Do not edit: `python -m chart.generate` writes this from src/moorage/kube/rbac.py.\n"


def rules_text() -> str:
    rules = {
        "always": rbac.rules(),
        "optional": rbac.optional_rules(),
        "shadow": rbac.shadow_rules(),
        "lease": rbac.lease_rules(),
    }
    return _HEADER + yaml.safe_dump(rules)


if __name__ == "__main__":
    RULES.write_text(rules_text())
