"""Bounds what a CEL expression can cost, from its text alone."""

import re

MOST_BUILT = 4_000_000
"""The size, in characters or elements, past which an expression may not grow a value."""
_STEPS_OF_LIBRARY = 10_000
"""Where the library itself ends an evaluation."""

PLAIN_TEXT = r"""(?:'[^'\\]*'|"[^"\\]*")"""
"""The pattern of a string literal that has no escapes."""
ANY_TEXT = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


def most_steps(text: str) -> int:
    """Bound the steps of the expression's loops on one device, which has at most 32 attributes."""
    code, total, rounds = ANY_TEXT.sub("''", text), 0, [1]
    loop = r"(\[[^\[\]]*\])?\s*\.\s*(?:all|exists|exists_one|map|filter|sortBy)\s*\(|[()]"
    for token in re.finditer(loop, code):
        if token[0] == ")":
            rounds = rounds[:-1] or [1]
        elif token[0] == "(":
            rounds.append(rounds[-1])
        else:
            length = token[1].count(",") + 1 if token[1] and "," in token[1] else 32
            rounds.append(min(rounds[-1] * length, _STEPS_OF_LIBRARY))
            total += rounds[-1]
    return min(total, _STEPS_OF_LIBRARY)


def most_built(text: str) -> int:
    """Bound the size of any value that the expression builds.

    The library limits steps and nesting, but a value can be doubled in very few of either.
    """
    size, code = max(64, len(text)), ANY_TEXT.sub("''", text)
    for count in re.findall(r"\brange\s*\(\s*(\d{1,9}(?=\s*\)))?", code):
        size *= max(1, int(count)) if count else MOST_BUILT
    if "+" in code or re.search(r"(?<![\w\])])\s*\[|\{", code):
        for name in re.findall(r"\b(?:bind|map|optMap|optFlatMap)\s*\(\s*(\w+)", code):
            # Reading a field of a variable makes nothing larger.
            uses = re.findall(rf"\b{name}\b(?!\s*\.\s*\??\w+\b(?!\s*\())", code)
            size *= max(1, len(uses) - len(re.findall(rf"\(\s*{name}\s*,", code)))
    literal = rf"(?:\s*{PLAIN_TEXT}\s*,)?\s*({PLAIN_TEXT})\s*[,)]"
    for call in re.finditer(r"\.\s*(?:replace|join)\s*\((?!\s*\))", text):
        given = re.compile(literal).match(text, call.end())
        is_fixed = given is not None and ("join" in call[0] or "," in given[0][:-1])
        factor = max(1, len(given[1]) - 2) + ("''" in given[0]) if given and is_fixed else size
        size = min(size * factor, MOST_BUILT + 1)
    return size
