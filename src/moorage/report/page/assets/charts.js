// The charts. Plotly reads markup in its labels, so users' text is never handed to it.

const ONLY_THE_CHART = { displayModeBar: false, responsive: true };
// Where a label or a legend needs more than its margin, Plotly draws the whole chart twice.
const MARGIN = { l: 76, r: 20, t: 42, b: 30 };
const SAMPLES = 240;

/** There a drag must scroll the page, so it does not zoom. */
const isForFingers = () => matchMedia("(pointer: coarse), (max-width: 700px)").matches;

/** Adds a titled chart. `figure` gives its traces and layout in the colours of the moment. */
function addChart(parent, title, remark, figure) {
  const plot = labelled(withRole(element("div", "plot"), "img"), `${title}. ${remark}`);
  parent.append(element("div", "", element("h3", "", title, " ", element("small", "", remark)), plot));
  pictures.set(plot, () => {
    const { traces, layout } = figure();
    Plotly.react(plot, traces, themed(layout), ONLY_THE_CHART);
    if (layout.hovermode) readByKeys(plot);
  });
}

/** The arrow keys step through time, and show and tell the values as the pointer would. */
function readByKeys(plot) {
  if (plot.onkeydown) return;
  const reading = withRole(element("div", "unseen"), "status");
  plot.after(reading);
  withRole(plot, "application").tabIndex = 0;
  let share = -1 / 40;
  plot.onkeydown = (event) => {
    const step = { ArrowLeft: -1 / 40, ArrowRight: 1 / 40, Home: -2, End: 2 }[event.key];
    if (!step || event.altKey) return;
    event.preventDefault();
    share = Math.min(1, Math.max(0, share + step));
    const times = plot.data[0].x;
    const at = times.findLastIndex((each) => each <= share * times.at(-1));
    Plotly.Fx.hover(plot, { xval: times[at] });
    const values = plot.data.map((trace) => `${number(trace.y[at])} ${trace.name}`);
    reading.textContent = `At ${number(times[at])}${plot.layout.xaxis.ticksuffix}: ${values.join(", ")}`;
  };
  plot.onblur = () => Plotly.Fx.unhover(plot);
}

function removeCharts(parent) {
  for (const plot of parent.querySelectorAll(".plot")) {
    forget(plot);
    window.Plotly?.purge(plot);
  }
  parent.replaceChildren();
}

const margin = () => (innerWidth > 700 ? { ...MARGIN } : { ...MARGIN, l: 44, r: 8 });

function themed({ xaxis, yaxis, ...rest }) {
  const axis = { gridcolor: colour("rule"), zerolinecolor: colour("rule"), automargin: true };
  return {
    height: 190,
    dragmode: isForFingers() ? false : "zoom",
    margin: margin(),
    font: { color: colour("faint"), family: "system-ui, sans-serif", size: 12 },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("faint"), font: { color: colour("ink") } },
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom", traceorder: "normal" },
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, fixedrange: true, rangemode: "tozero", tickformat: ",~r", ...yaxis },
    ...rest,
  };
}

/** Time since the start, in the unit that suits the length of the run. */
function clock(seconds) {
  const [size, letter] = TIME_UNITS.find(([each]) => seconds >= 3 * each) ?? TIME_UNITS.at(-1);
  const end = 1.02 * seconds || 1;
  return {
    end,
    at: (times) => times.map((each) => each / size),
    axis: { range: [(-0.01 * end) / size, end / size], ticksuffix: letter, hoverformat: ".4~r", zeroline: false },
  };
}

/** A trace that keeps each value until the next. Plotly tells only of points, so it gets some in between. */
function steps(time, times, values, name, style) {
  const samples = Array.from({ length: SAMPLES }, (_, at) => ((at + 1) * time.end) / SAMPLES);
  const moments = [...new Set([...times, ...samples.filter((each) => each > times[0])])].sort((a, b) => a - b);
  let latest = 0;
  const y = moments.map((moment) => {
    while (times[latest + 1] <= moment) latest++;
    return values[latest];
  });
  const x = time.at(moments);
  return { x, y, name, mode: "lines", yhoverformat: ",.2~f", ...style, line: { shape: "hv", ...style.line } };
}

const solid = () => ({ stackgroup: "use", fillcolor: colour("running"), line: { width: 0, color: colour("running") } });
const limit = () => ({ line: { color: colour("ink"), width: 1.5, dash: "dash" } });
const hatched = () => ({
  stackgroup: "use",
  fillpattern: { shape: "/", bgcolor: colour("held"), fgcolor: colour("card"), size: 7, solidity: 0.25 },
  line: { width: 0, color: colour("held") },
});
const overTime = (time, yaxis) => ({ xaxis: { ...time.axis }, yaxis, hovermode: "x unified", hoverdistance: -1, showlegend: true });
/** Counts have no ticks between whole numbers. */
const counting = (most) => (most < 6 ? { dtick: 1, range: [0, Math.max(1, most) * 1.1] } : {});

function resourceFigure(time, [times, running, held, capacity]) {
  const traces = [
    steps(time, times, running, "running", solid()),
    steps(time, times, held, "held", hatched()),
    steps(time, times, capacity, "allocatable", limit()),
  ];
  // In a cluster that is nearly idle, the limit would flatten all else. A click brings it back.
  if (isNearlyIdle([times, running, held, capacity])) traces[2].visible = "legendonly";
  return { traces, layout: overTime(time) };
}

function isNearlyIdle([, running, held, capacity]) {
  const most = Math.max(...running.map((each, at) => each + held[at]));
  return most > 0 && most < 0.1 * Math.max(...capacity);
}

function pendingFigure(time, [times, pods, workloads]) {
  const traces = [
    steps(time, times, pods, "pods, for a node", { line: { color: colour("ink"), width: 2 } }),
    steps(time, times, workloads, "Workloads, for admission", { line: { color: colour("running"), width: 3, dash: "dot" } }),
  ];
  return { traces, layout: overTime(time, counting(Math.max(...pods, ...workloads))) };
}

function quotaFigure(time, [times, reserved, quota]) {
  const traces = [
    steps(time, times, reserved.map((each, at) => Math.min(each, quota[at])), "within quota", solid()),
    steps(time, times, reserved.map((each, at) => Math.max(0, each - quota[at])), "borrowed", hatched()),
    steps(time, times, quota, "quota", limit()),
  ];
  return { traces, layout: overTime(time) };
}

function waitsFigure(bands, counts) {
  const bars = {
    type: "bar", x: bands, y: counts, hoverinfo: "skip", cliponaxis: false,
    text: counts.map((each) => (each ? number(each) : "")), textposition: "outside",
    marker: { color: colour("running") },
  };
  const layout = { margin: { ...margin(), t: 24 }, xaxis: { type: "category", fixedrange: true }, yaxis: counting(Math.max(...counts)) };
  return { traces: [bars], layout };
}

function timelineFigure(time, lanes) {
  const symbols = ["circle", "x", "diamond", "triangle-up", "square", "triangle-down", "star"];
  const most = Math.max(2, ...lanes.flatMap((lane) => lane.counts));
  const names = lanes.map((lane) => `${lane.name}s: ${number(sum(lane.counts))} `);
  const traces = lanes.map((lane, at) => ({
    x: time.at(lane.seconds), y: lane.seconds.map(() => at), mode: "markers", hoverinfo: "text", cliponaxis: false,
    text: lane.counts.map((count, mark) => `${counted(count, lane.name.toLowerCase())} at ${duration(lane.seconds[mark])}`),
    marker: {
      symbol: symbols[at], color: colour("running"), opacity: 1, line: { color: colour("card"), width: 1 },
      size: lane.counts.map((count) => 12 + 10 * Math.sqrt((count - 1) / most)),
    },
  }));
  const yaxis = { tickvals: names.map((_, at) => at), ticktext: names, range: [lanes.length - 0.5, -0.5], zeroline: false };
  return { traces, layout: { height: 40 + 32 * lanes.length, margin: { ...margin(), l: 130, t: 4 }, showlegend: false, xaxis: { ...time.axis }, yaxis } };
}
