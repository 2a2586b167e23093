"""Every node's GPUs, drawn in characters."""

from collections.abc import Iterator

from moorage.engine import Engine
from moorage.kube.gpu import FULL
from moorage.kube.text import printable
from moorage.report.page.tiles import Gpus, gpus_of
from moorage.report.stranded import USABLE, stranded, stranded_lines
from moorage.report.text import counted

_MOST_NODES = 64


def gpu_map_lines(engine: Engine, width: int) -> Iterator[str]:
    loads = engine.status().nodes
    loads.refresh()
    nodes = sorted(each for each in loads.by_node.values() if each.devices)
    if not nodes:
        return
    yield "GPUs at the end (# running, h held, x stranded, . free):"
    found, line = stranded(engine), ""
    for node in nodes[:_MOST_NODES]:
        causes = found.cause[:, node.row_index].tolist()
        drawn = printable(f"{node.name} [{''.join(map(_cells, gpus_of(node, causes)))}]")
        if line and len(line) + len(drawn) + 3 > width:
            yield line
            line = ""
        line += f"   {drawn}" if line else f"  {drawn}"
    yield line
    if rest := nodes[_MOST_NODES:]:
        yield f"  and {counted(len(rest), 'more node')}; --report draws them all"
    if why := list(stranded_lines(found)):
        yield f"  {' '.join(line.strip() for line in why)}"


def _cells(gpus: Gpus) -> str:
    idle = FULL - gpus.running - gpus.held
    shares = {"#": gpus.running, "h": gpus.held, "." if gpus.cause == USABLE else "x": idle}
    return max(shares, key=shares.__getitem__) * gpus.number
