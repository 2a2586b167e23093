// Reads the data, and fills each section.

async function readData() {
  const { dataset, textContent } = find("#data");
  if (dataset.encoding === "json") return JSON.parse(textContent);
  const letters = atob(textContent);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function readFrames({ causes, names, domains, tiles, casts, users, frames }) {
  const read = tiles.map((tile) => readTile(tile, causes));
  const usersOf = casts.map((cast) => cast.map((at) => users[at]));
  const nodeOf = (frame, at) => {
    const name = frame.names[at];
    return { name: names[name], domain: domains[name] ?? "", tile: read[frame.tiles[at]], users: usersOf[frame.casts[at]] };
  };
  return frames.map((frame) => ({ ...frame, nodes: frame.tiles.map((_, at) => nodeOf(frame, at)) }));
}

function showSummary(summary, nodes, history) {
  find(".lead").textContent =
    `Simulated ${duration(summary.seconds)} from ${summary.start}, with ${summary.scoring} scoring, ` +
    `and placed ${counted(summary.placed, "pod")}. At the end:`;
  const figures = [
    [summary.nodes, "node", ""],
    [summary.running, "pod", " running"],
    [summary.finished, "pod", " finished"],
    [summary.pendingPods, "pod", " pending"],
    [summary.pendingWorkloads, "Workload", " not admitted"],
  ];
  showFigures(figures, summary);
  showMeters(nodes, (name) => history.resources.find((each) => each.name === name)?.peak);
  find(".notes").hidden = !summary.notModelled.length;
  for (const each of summary.notModelled) find(".notes ul").append(element("li", "", each));
}

function showHistory({ resources, pending }, seconds) {
  if (!seconds) return note("history", "Everything happened at the start, so nothing changes over time.");
  const [parent, time] = [find("#history .charts"), clock(seconds)];
  note("history", "Running is what bound pods request. Held is kept for pods to come, on nodes on order too." + (isForFingers() ? " Tap a chart for its values." : " Drag to zoom; double-click to go back."));
  for (const { name, unit, peak, series } of resources) {
    const scale = isNearlyIdle(series) ? `, of ${number(series[3].at(-1))} (off the chart)` : "";
    addChart(parent, name, `peak: ${number(peak)} ${unit} running${scale}`, () => resourceFigure(time, series));
  }
  addChart(parent, "Pending", "", () => pendingFigure(time, pending));
}

/** The end, unless the work is over by then: an empty map tells nothing. */
function firstFrame(frames, resource) {
  const taken = frames.map(({ nodes }) => totalOf(nodes, resource)).map(({ running, held }) => running + held);
  const most = Math.max(...taken);
  return taken.at(-1) >= most / 2 ? frames.length - 1 : taken.lastIndexOf(most);
}

function showMap(frames, moments) {
  const hasGpus = frames.some(({ nodes }) => nodes.some(({ tile }) => tile.count));
  const slider = Object.assign(element("input"), { type: "range", min: 0, max: frames.length - 1 });
  slider.value = firstFrame(frames, hasGpus ? "gpu" : "cpu");
  const [time, leftOut] = [element("output"), element("small")];
  if (moments > frames.length) leftOut.append(`Only ${number(frames.length)} of the ${number(moments)} moments at which the map changed are kept.`);
  const control = element("div", "moment", "At", time, remembered(labelled(slider, "Moment of the run"), "moment"), leftOut);
  control.hidden = moments <= 1;
  const show = addMap(hasGpus, control);
  const layOut = () => {
    const frame = frames[slider.value];
    time.textContent = duration(frame.seconds) + (frame === frames.at(-1) ? ", the end" : "");
    slider.setAttribute("aria-valuetext", time.textContent);
    show(frame);
  };
  slider.oninput = () => {
    layOut();
    drawPictures(find("#map"));
  };
  layOut();
}

function showQueues(rows, seconds) {
  if (!rows.length) return note("queues", "No ClusterQueue has quota.");
  note("queues", "Reserved at the end. The line marks the nominal quota; what lies beyond it is borrowed.");
  const parent = find("#queues .charts");
  const chart = (row) => {
    removeCharts(parent);
    addChart(parent, row.queue, `${row.resource} in the flavor ${row.flavor}${row.unit && `, in ${row.unit}`}`, () => quotaFigure(clock(seconds), row.series));
  };
  const chooser = (row) => Object.assign(labelled(element("button", "", "Chart"), `Chart ${row.resource} of ${row.queue}`), {
    onclick() {
      chart(row);
      parent.scrollIntoView({ block: "nearest" });
      drawPictures(parent);
    },
  });
  addQuotaList(rows, [amountColumn("Peak", "peak"), ...(seconds ? [["Over time", "action", chooser]] : [])]);
  const pressure = (row) => (row.quota ? row.peak / row.quota : 0);
  if (seconds) chart(rows.reduce((tightest, row) => (pressure(row) >= pressure(tightest) ? row : tightest)));
}

function showWaits({ bands, pods, workloads }, totals, jobs) {
  if (!totals.length) return note("waits", "There were no jobs.");
  note("waits", "A job's wait runs from its submission to its first start, or to the end of the run. The charts count only those that got their turn.");
  const columns = [
    ["ClusterQueue", "name", (row) => row.queue || "(in no queue)"],
    ["Jobs", "number", (row) => number(row.jobs)],
    ...["Median wait", "95th percentile", "Longest"].map((heading, at) => [heading, "number", (row) => duration(row.waits[at])]),
    ["Whose", "wraps", (row) => row.longest],
    ["GPU-hours", "number", (row) => number(row.gpuHours)],
    ["Lost to evictions", "number", (row) => number(row.lostGpuHours)],
  ];
  addList(find("#waits .totals"), { rows: totals, columns, noun: "queue", firstRows: 12 });
  if (jobs.total) {
    find("#waits .jobs").append(element("h3", "", "Who waited longest, and why"));
    addListing(find("#waits .jobs"), jobs, ["Waited", "ClusterQueue", "Job", "Why, for most of that time"], "job", 5);
  }
  for (const [title, waits] of [["Pods, for a node", pods], ["Workloads, for admission", workloads]]) {
    if (!waits) continue;
    const remark = `median ${duration(waits.median)}, 95th percentile ${duration(waits.high)}, longest ${duration(waits.longest)}`;
    addChart(find("#waits .charts"), title, remark, () => waitsFigure(bands, waits.counts));
  }
}

function showTimeline(timeline, seconds) {
  if (!timeline.total) return note("timeline", "There were no admissions, preemptions, moves or scale-ups.");
  if (seconds) addChart(find("#timeline .charts"), "Events", "a larger mark stands for more", () => timelineFigure(clock(seconds), timeline.lanes));
  addListing(find("#timeline .list"), timeline, ["At", "What", "Object", "Message"], "event", 12);
}

function showPending(pending) {
  if (!pending.total) return note("pending", "Nothing is pending at the end.");
  note("pending", "The reasons are those that the engine recorded. For what would start one, run moorage explain.");
  addListing(find("#pending .list"), pending, ["Waiting for", "Kind", "Name", "Why"], "object", 12);
}

async function main() {
  followTheme();
  // The chart library comes last in the page and is slow to start, so all else is shown first.
  const libraryLoaded = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));
  const data = await readData();
  const [frames, { seconds }] = [readFrames(data.map), data.summary];
  showSummary(data.summary, frames.at(-1).nodes, data.history);
  showHistory(data.history, seconds);
  showQueues(data.queues, seconds);
  showWaits(data.waits, data.queueTotals, data.jobs);
  addAhead()(data.ahead, data.summary.now);
  showTimeline(data.timeline, seconds);
  showPending(data.pending);
  showMap(frames, data.map.moments);
  await libraryLoaded;
  drawPictures();
}

main();
