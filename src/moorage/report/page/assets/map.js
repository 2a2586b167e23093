// The map of nodes. It is on canvases, because thousands of nodes are too many for elements.

const RESOURCES = { gpu: ["GPUs", "GPUs"], cpu: ["CPU", "CPUs"], memory: ["Memory", "GiB"] };
const MOST_CARDS = 60;
const MOST_CELLS = 32;
const MOST_GROUPS = 40;
const MOST_DOMAINS = 400;
const CARD = { width: 188, height: 68, gapX: 14, gapY: 8 };

const noAmounts = () => ({ running: 0, held: 0, stranded: 0, free: 0 });
const wholeOf = (amounts) => sum(STATES.map((state) => amounts[state]));

function addTo(total, amounts, times = 1) {
  for (const state of STATES) total[state] += times * amounts[state];
  return total;
}

/** Nodes that look alike share one tile. */
function readTile([model, isOrdered, runs, cpu, memory], causes) {
  const plain = ([running, held, capacity]) => ({ running, held, stranded: 0, free: Math.max(0, capacity - running - held) });
  const devices = runs.map(([count, running, held, cause]) => {
    const idle = (100 - running - held) / 100;
    const why = causes[cause];
    return { count, why, running: running / 100, held: held / 100, stranded: why ? idle : 0, free: why ? 0 : idle };
  });
  const count = sum(devices.map((each) => each.count));
  const gpu = devices.reduce((total, each) => addTo(total, each, each.count), noAmounts());
  const cells = count && count <= MOST_CELLS ? devices.flatMap((each) => Array(each.count).fill(each)) : [gpu];
  const kind = count ? `${count} × ${model || "GPU"}` : "No GPUs";
  return { kind: isOrdered ? `On order: ${kind}` : kind, isOrdered, count, devices, cells, gpu, cpu: plain(cpu), memory: plain(memory) };
}

function readFrames({ causes, names, domains, tiles, frames }) {
  const read = tiles.map((tile) => readTile(tile, causes));
  return frames.map((frame) => ({
    ...frame,
    nodes: frame.tiles.map((tile, at) => ({ name: names[frame.names[at]], domain: domains[frame.names[at]] ?? "", tile: read[tile] })),
  }));
}

/** Of the nodes that have arrived. */
function totalOf(nodes, resource) {
  return nodes.reduce((total, { tile }) => (tile.isOrdered ? total : addTo(total, tile[resource])), noAmounts());
}

function strandedBy(nodes) {
  const amounts = new Map();
  for (const { count, why, stranded } of nodes.flatMap(({ tile }) => tile.devices)) {
    if (stranded) amounts.set(why, (amounts.get(why) ?? 0) + count * stranded);
  }
  return [...amounts].sort((a, b) => b[1] - a[1]).map(([why, amount]) => `${number(amount)} ${why}`);
}

/** Fill styles by state. Patterns would only blur the smallest tiles. */
function paints(context, withPatterns) {
  const styles = Object.fromEntries(STATES.map((state) => [state, colour(state)]));
  const patterned = (base, isGap) => {
    const swatch = Object.assign(document.createElement("canvas"), { width: 6, height: 6 });
    const pen = swatch.getContext("2d");
    const gap = colour("card");
    for (let at = 0; at < 36; at++) {
      const [x, y] = [at % 6, Math.floor(at / 6)];
      pen.fillStyle = isGap(x, y) ? gap : base;
      pen.fillRect(x, y, 1, 1);
    }
    return context.createPattern(swatch, "repeat");
  };
  if (withPatterns) {
    styles.held = patterned(styles.held, (x, y) => (x + y) % 6 === 0);
    styles.stranded = patterned(styles.stranded, (x, y) => x < 2 && y < 2);
  }
  return styles;
}

/** GPUs are cells that fill from the bottom. Anything else is one bar that fills from the left. */
function drawBar(context, styles, tile, resource, { x, y, width, height }, gap) {
  const cells = resource === "gpu" ? tile.cells : [tile[resource]];
  const isByDevice = resource === "gpu" && cells.length === tile.count;
  const step = (width + gap) / cells.length;
  cells.forEach((cell, at) => {
    const whole = wholeOf(cell);
    let done = 0;
    for (const state of STATES.filter((each) => cell[each])) {
      const share = cell[state] / whole;
      context.fillStyle = styles[state];
      if (isByDevice) context.fillRect(x + at * step, y + height * (1 - done - share), step - gap, height * share);
      else context.fillRect(x + width * done, y, width * share, height);
      done += share;
    }
  });
}

function drawCard(context, styles, { name, tile }, x, y) {
  const [label, width] = [30, CARD.width - 30];
  context.font = "600 12px system-ui, sans-serif";
  context.fillStyle = styles.ink;
  context.fillText(name.length > 28 ? `${name.slice(0, 12)}…${name.slice(-15)}` : name, x, y + 13, CARD.width);
  context.font = "10px system-ui, sans-serif";
  let top = y + 19;
  for (const [resource, text, height] of [["gpu", "GPU", 22], ["cpu", "CPU", 8], ["memory", "Mem", 8]]) {
    if (resource === "gpu" && !tile.count) continue;
    context.fillStyle = styles.faint;
    context.fillText(text, x, top + height / 2 + 4);
    drawBar(context, styles, tile, resource, { x: x + label, y: top, width, height }, 2);
    top += height + 3;
  }
}

function tileSize(nodeCount, tile, resource) {
  const side = nodeCount > 2500 ? 6 : nodeCount > 500 ? 8 : 14;
  const cells = resource === "gpu" && tile.cells.length === tile.count ? tile.count : 4;
  return { width: cells * (side - 1) - 1, height: side + 1, gapX: Math.min(side, 10) - 2, gapY: side > 6 ? 4 : 3 };
}

function canvasOf(nodes, resource, size, pageWidth) {
  const [stepX, stepY] = [size.width + size.gapX, size.height + size.gapY];
  const across = Math.max(1, Math.floor((pageWidth + size.gapX) / stepX));
  const height = Math.ceil(nodes.length / across) * stepY;
  const canvas = element("canvas");
  const ratio = Math.min(devicePixelRatio, 16000 / height);
  Object.assign(canvas, { width: pageWidth * ratio, height: height * ratio });
  Object.assign(canvas.style, { width: `${pageWidth}px`, height: `${height}px` });
  pictures.set(canvas, () => {
    const context = canvas.getContext("2d");
    context.setTransform(ratio, 0, 0, ratio, 0, 0);
    context.clearRect(0, 0, pageWidth, height);
    const styles = { ...paints(context, size.height > 10), ink: colour("ink"), faint: colour("faint") };
    nodes.forEach((node, at) => {
      const [x, y] = [(at % across) * stepX, Math.floor(at / across) * stepY];
      if (size.isCard) drawCard(context, styles, node, x, y);
      else drawBar(context, styles, node.tile, resource, { ...size, x, y }, 1);
    });
  });
  canvas.onpointermove = canvas.onpointerdown = (event) => {
    const column = Math.floor(event.offsetX / stepX);
    showTip(event, column < across && nodes[Math.floor(event.offsetY / stepY) * across + column]);
  };
  canvas.onpointerleave = (event) => showTip(event, null);
  return canvas;
}

function showTip(event, node) {
  const tip = find("#map .tip");
  tip.hidden = !node;
  if (!node) return;
  const lines = Object.entries(RESOURCES)
    .filter(([resource]) => wholeOf(node.tile[resource]))
    .map(([resource, [, unit]]) => `${unit}: ${states(node.tile[resource])}`);
  const stranded = strandedBy([node]).map((each) => `Stranded: ${each}`);
  tip.replaceChildren(element("b", "", node.name), "\n", [...lines, ...stranded].join("\n"));
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight)}px`;
}

function groupsOf(nodes) {
  const groups = new Map();
  for (const node of nodes) {
    const kind = node.domain ? `${node.domain}: ${node.tile.kind}` : node.tile.kind;
    const key = groups.has(kind) || groups.size < (node.domain ? MOST_DOMAINS : MOST_GROUPS) ? kind : "Other nodes";
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(node);
  }
  const rank = ([, [{ tile }]]) => (tile.isOrdered ? 1 : tile.count ? 0 : 2);
  const byDomain = ([, [a]], [, [b]]) => !a.domain - !b.domain || a.domain.localeCompare(b.domain);
  return [...groups].sort((a, b) => byDomain(a, b) || rank(a) - rank(b) || b[1].length - a[1].length);
}

function layOutMap(frame, resource, query) {
  const matches = matcher(query);
  const found = frame.nodes.filter(({ name, domain, tile }) => matches(`${name} ${domain} ${tile.kind}`.toLowerCase()));
  const asCards = found.length <= MOST_CARDS;
  const holder = find("#map .groups");
  holder.querySelectorAll("canvas").forEach(forget);
  const parts = groupsOf(found).flatMap(([kind, nodes]) => {
    const { tile } = nodes[0];
    const shown = resource === "gpu" && !tile.count ? "cpu" : resource;
    const total = nodes.reduce((all, node) => addTo(all, node.tile[shown]), noAmounts());
    const remark = `${counted(nodes.length, "node")}. ${RESOURCES[shown][1]}: ${states(total)}`;
    const card = { ...CARD, height: nodes.some((node) => node.tile.count) ? CARD.height : 43, isCard: true };
    const canvas = canvasOf(nodes, shown, asCards ? card : tileSize(found.length, tile, shown), holder.clientWidth);
    canvas.setAttribute("role", "img");
    canvas.setAttribute("aria-label", `${kind}: ${remark}`);
    return [element("h3", "", kind, " ", element("small", "", remark)), canvas];
  });
  holder.replaceChildren(...(parts.length ? parts : ["No node to show."]));
  describeMap(frame, found, resource, asCards);
}

function describeMap(frame, nodes, resource, asCards) {
  const total = totalOf(nodes, resource);
  const listed = STATES.filter((state) => state !== "stranded" || resource === "gpu");
  const entries = listed.map((state) => element("span", "", element("i", state), `${number(total[state])} ${state}`));
  find("#map .legend").replaceChildren(element("b", "", RESOURCES[resource][1]), ...entries);
  const causes = strandedBy(nodes).join(", ");
  const whom = frame.isForWaiting ? "waiting GPU pod" : "GPU pod of the sizes seen";
  find("#map .note").textContent =
    "Held room is kept for pods to come. " +
    (causes && resource === "gpu" ? `Stranded GPUs are idle, but no ${whom} can use them: ${causes}. ` : "") +
    (asCards ? "" : `Each tile is a node${resource === "gpu" ? ", with a cell for each GPU" : ""}. `) +
    "Point at a node for its figures.";
}

/** The end, unless the work is over by then: an empty map tells nothing. */
function firstFrame(frames, resource) {
  const taken = frames.map(({ nodes }) => totalOf(nodes, resource)).map(({ running, held }) => running + held);
  const most = Math.max(...taken);
  return taken.at(-1) >= most / 2 ? frames.length - 1 : taken.lastIndexOf(most);
}

function showMap(frames) {
  const [slider, choice, search] = ["[type=range]", "select", "[type=search]"].map((each) => find(`#map ${each}`));
  const hasGpus = frames.some(({ nodes }) => nodes.some(({ tile }) => tile.count));
  for (const [resource, [name]] of Object.entries(RESOURCES)) {
    if (hasGpus || resource !== "gpu") choice.append(new Option(name, resource));
  }
  slider.max = frames.length - 1;
  slider.value = firstFrame(frames, choice.value);
  find("#map .moment").hidden = frames.length === 1;
  const layOut = () => {
    const frame = frames[slider.value];
    find("#map output").textContent = duration(frame.seconds) + (frame === frames.at(-1) ? ", the end" : "");
    layOutMap(frame, choice.value, search.value);
  };
  window.onresize = slider.oninput = choice.oninput = search.oninput = () => {
    layOut();
    drawPictures(find("#map"));
  };
  layOut();
}
