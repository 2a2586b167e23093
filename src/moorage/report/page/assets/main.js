// Reads the data, and fills each section.

async function readData() {
  const { dataset, textContent } = find("#data");
  if (dataset.encoding === "json") return JSON.parse(textContent);
  const letters = atob(textContent);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function note(section, text) {
  find(`#${section} .note`).textContent = text;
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
  for (const [count, noun, state] of figures) {
    find(".figures").append(element("div", "", element("b", "", number(count)), `${noun}${count === 1 ? "" : "s"}${state}`));
  }
  for (const [resource, [name, unit]] of Object.entries(RESOURCES)) {
    const total = totalOf(nodes, resource);
    const whole = wholeOf(total);
    if (!whole) continue;
    const bar = meter(STATES.map((state) => [state, total[state]]), whole);
    const peak = history.resources.find((each) => each.name === name)?.peak;
    const before = peak > 1.01 * total.running ? `; ${number(peak)} ran at the peak` : "";
    find(".meters").append(element("b", "", name), bar, element("span", "", `${number(whole)} ${unit}: ${states(total)}${before}`));
  }
  find(".notes").hidden = !summary.notModelled.length;
  for (const each of summary.notModelled) find(".notes ul").append(element("li", "", each));
}

function showHistory({ resources, pending }, seconds) {
  if (!seconds) return note("history", "Everything happened at the start, so nothing changes over time.");
  const [parent, time] = [find("#history .charts"), clock(seconds)];
  note("history", "Running is what bound pods request. Held is kept for pods to come, on nodes on order too. Drag to zoom; double-click to go back.");
  for (const { name, unit, peak, series } of resources) {
    const scale = isNearlyIdle(series) ? `, of ${number(series[3].at(-1))} (off the chart)` : "";
    addChart(parent, name, `peak: ${number(peak)} ${unit} running${scale}`, () => resourceFigure(time, series));
  }
  addChart(parent, "Pending", "", () => pendingFigure(time, pending));
}

function quotaMeter({ quota, reserved }) {
  const whole = Math.max(quota, reserved) || 1;
  const bar = meter([["running", Math.min(reserved, quota)], ["borrowed", Math.max(0, reserved - quota)]], whole);
  const mark = element("span", "mark");
  mark.style.left = `${(100 * quota) / whole}%`;
  bar.append(mark);
  return bar;
}

function showQueues(rows, seconds) {
  if (!rows.length) return note("queues", "No ClusterQueue has quota.");
  note("queues", "Reserved at the end. The line marks the nominal quota; what lies beyond it is borrowed.");
  const parent = find("#queues .charts");
  const chart = (row) => {
    removeCharts(parent);
    addChart(parent, row.queue, `${row.resource} in the flavor ${row.flavor}${row.unit && `, in ${row.unit}`}`, () => quotaFigure(clock(seconds), row.series));
  };
  const chooser = (row) => Object.assign(element("button", "", "Chart"), {
    onclick() {
      chart(row);
      parent.scrollIntoView({ block: "nearest" });
      drawPictures(parent);
    },
  });
  const amount = (key) => (row) => `${number(row[key])} ${row.unit}`;
  const columns = [
    ["ClusterQueue", "name", (row) => (row.cohort ? `${row.queue} (cohort ${row.cohort})` : row.queue)],
    ["Admitted", "number", (row) => number(row.admitted)],
    ["Waiting", "number", (row) => number(row.waiting)],
    ["Flavor", "", (row) => row.flavor],
    ["Resource", "", (row) => row.resource],
    ["Use of quota", "", quotaMeter],
    ["Reserved", "number", amount("reserved")],
    ["Quota", "number", amount("quota")],
    ["Peak", "number", amount("peak")],
    ...(seconds ? [["Over time", "", chooser]] : []),
  ];
  const textOf = (row) => [row.queue, row.cohort, row.flavor, row.resource].join(" ");
  addList(find("#queues .list"), { rows, columns, textOf, noun: "quota", firstRows: 12 });
  const pressure = (row) => (row.quota ? row.peak / row.quota : 0);
  if (seconds) chart(rows.reduce((tightest, row) => (pressure(row) >= pressure(tightest) ? row : tightest)));
}

function showWaits({ bands, pods, workloads }) {
  if (!pods && !workloads) return note("waits", "Nothing was placed or admitted.");
  note("waits", "Of those that got their turn. What still waits is under Pending.");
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
  addListing(find("#pending .list"), pending, ["Age", "Kind", "Name", "Why"], "object", 12);
}

async function main() {
  const [root, prefersDark] = [document.documentElement, matchMedia("(prefers-color-scheme: dark)")];
  root.dataset.theme = prefersDark.matches ? "dark" : "light";
  // The chart library comes last in the page and is slow to start, so all else is shown first.
  const libraryLoaded = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));
  const data = await readData();
  const [frames, { seconds }] = [readFrames(data.map), data.summary];
  showSummary(data.summary, frames.at(-1).nodes, data.history);
  showHistory(data.history, seconds);
  showQueues(data.queues, seconds);
  showWaits(data.waits);
  showTimeline(data.timeline, seconds);
  showPending(data.pending);
  showMap(frames);
  await libraryLoaded;
  const paint = (isDark) => {
    root.dataset.theme = isDark ? "dark" : "light";
    drawPictures();
  };
  prefersDark.onchange = () => paint(prefersDark.matches);
  find("#theme").onclick = () => paint(root.dataset.theme === "light");
  drawPictures();
}

main();
