// A node's tile: its amounts, and how it is painted.

const RESOURCES = { gpu: ["GPUs", "GPUs"], cpu: ["CPU", "CPUs"], memory: ["Memory", "GiB"] };
const MOST_CELLS = 32;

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
  return { kind: isOrdered ? `On order: ${kind}` : kind, model: model.toLowerCase(), isOrdered, count, devices, cells, gpu, cpu: plain(cpu), memory: plain(memory) };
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

function drawCard(context, styles, tile, width) {
  const label = 30;
  context.font = "10px system-ui, sans-serif";
  let top = 1;
  for (const [resource, text, height] of [["gpu", "GPU", 22], ["cpu", "CPU", 8], ["memory", "Mem", 8]]) {
    if (resource === "gpu" && !tile.count) continue;
    context.fillStyle = colour("faint");
    context.fillText(text, 0, top + height / 2 + 4);
    drawBar(context, styles, tile, resource, { x: label, y: top, width: width - label, height }, 2);
    top += height + 3;
  }
}

function tileSize(nodeCount, tile, resource) {
  const side = nodeCount > 2500 ? 6 : nodeCount > 500 ? 8 : 14;
  const cells = resource === "gpu" && tile.cells.length === tile.count ? tile.count : 4;
  return { width: cells * (side - 1) - 1, height: side + 1, gapX: Math.min(side, 10) - 2, gapY: side > 6 ? 4 : 3 };
}

function canvasOf(width, height, withPatterns, draw) {
  const canvas = element("canvas");
  const ratio = Math.min(devicePixelRatio, 16000 / height);
  Object.assign(canvas, { width: width * ratio, height: height * ratio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  pictures.set(canvas, () => {
    const context = canvas.getContext("2d");
    context.setTransform(ratio, 0, 0, ratio, 0, 0);
    context.clearRect(0, 0, width, height);
    draw(context, paints(context, withPatterns));
  });
  return canvas;
}

/** Such as "Job ml/train: 4 GPUs" or "Held for Reservation paper: 2 GPUs". */
function userText([name, gpus, hold]) {
  const amount = gpus ? `: ${counted(gpus, "GPU")}` : "";
  const how = { place: " (admitted)", nomination: " (preempting)", Reservation: "", slot: "" }[hold] ?? ` (${hold})`;
  return hold ? `Held for ${name}${how}${amount}` : `${name}${amount}`;
}
