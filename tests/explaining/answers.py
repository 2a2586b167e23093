"""Ways to ask `explain` about a few objects."""

import moorage
from moorage.explaining.inquiry import Inquiry
from moorage.explaining.output import answer_lines
from moorage.reading import read_objects
from tests.support import kueue as k
from tests.support.builders import node

QUEUE = [node("a", cpu=8), k.flavor(), *k.queue(cpu=4)]


def diagnose(name, objects):
    return moorage.explain(objects, names=name)[0]["diagnosis"]


def remedies(name, objects):
    return {each["kind"]: each for each in diagnose(name, objects)["remedies"]}


def lines(name, objects):
    [answer] = Inquiry(read_objects(objects, "test")).answers([name])
    return list(answer_lines(answer))
