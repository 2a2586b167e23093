"""Prints each measured figure beside its target."""


def heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def figure(
    name: str,
    value: float,
    unit: str = "",
    *,
    at_least: float | None = None,
    at_most: float | None = None,
) -> None:
    """One line of a table. A figure with no target is there for scale."""
    line = f"  {name:<52}{_number(value):>10} {unit:<9}"
    if at_least is not None:
        line += _verdict(f"at least {_number(at_least)}", is_met=value >= at_least)
    if at_most is not None:
        line += _verdict(f"at most {_number(at_most)}", is_met=value <= at_most)
    print(line.rstrip(), flush=True)


def _verdict(target: str, *, is_met: bool) -> str:
    return f" target {target:<18}{'met' if is_met else 'MISSED'}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
