// What the report and the live page both show: figures, meters, quota, and what lies ahead.

/** Each figure is [count, noun, state]. */
function showFigures(figures, { pendingRequests, pendingReservations }) {
  const others = [[pendingRequests, "ProvisioningRequest", " pending"], [pendingReservations, "Reservation", " pending"]];
  const parts = [...figures, ...others.filter(([count]) => count)].map(([count, noun, state]) =>
    element("div", "", element("b", "", number(count)), `${noun}${count === 1 ? "" : "s"}${state}`),
  );
  find(".figures").replaceChildren(...parts);
}

function showMeters(nodes, peakOf = () => 0) {
  const parts = Object.entries(RESOURCES).flatMap(([resource, [name, unit]]) => {
    const total = totalOf(nodes, resource);
    const whole = wholeOf(total);
    if (!whole) return [];
    const bar = meter(STATES.map((state) => [state, total[state]]), whole);
    const before = peakOf(name) > 1.01 * total.running ? `; ${number(peakOf(name))} ran at the peak` : "";
    return [element("b", "", name), bar, element("span", "", `${number(whole)} ${unit}: ${states(total)}${before}`)];
  });
  find(".meters").replaceChildren(...parts);
}

function quotaMeter({ quota, reserved }) {
  const whole = Math.max(quota, reserved) || 1;
  const bar = meter([["running", Math.min(reserved, quota)], ["borrowed", Math.max(0, reserved - quota)]], whole);
  const mark = element("span", "mark");
  mark.style.left = `${(100 * quota) / whole}%`;
  bar.append(mark);
  return bar;
}

const amountColumn = (heading, key) => [heading, "number", (row) => `${number(row[key])} ${row.unit}`];

function addQuotaList(rows, ownColumns) {
  const columns = [
    ["ClusterQueue", "name", (row) => `${row.queue}${row.cohort && ` (cohort ${row.cohort})`}${row.fault && `. ${row.fault}`}`],
    ["Admitted", "number", (row) => number(row.admitted)],
    ["Waiting", "number", (row) => number(row.waiting)],
    ["Flavor", "", (row) => row.flavor],
    ["Resource", "", (row) => row.resource],
    ["Use of quota", "bar", quotaMeter],
    amountColumn("Reserved", "reserved"),
    amountColumn("Quota", "quota"),
    ...ownColumns,
  ];
  const textOf = (row) => [row.queue, row.cohort, row.flavor, row.resource].join(" ");
  return addList(find("#queues .list"), { rows, columns, textOf, noun: "quota", firstRows: 12 });
}

const SPANS = [["", "All"], [4 * 3600, "4 hours"], [86400, "1 day"], [8 * 86400, "8 days"], [32 * 86400, "32 days"]];
const PROMISE_STYLES = { Plan: "running", Booking: "held", Reservation: "held", Maintenance: "stranded" };

function promiseText({ start, until }, now) {
  const at = (seconds) => `${new Date(1000 * seconds).toISOString().slice(0, 16).replace("T", " ")} UTC`;
  if (start === null) return "No time yet: it waits for work with no limit";
  const from = start > now ? `In ${duration(start - now)}, at ${at(start)}` : "Now";
  return until === null ? `${from}, with no end` : `${from}, for ${duration(until - Math.max(start, now))}${start > now ? "" : " more"}`;
}

function promiseBar({ kind, start, until }, now, length) {
  const shareOf = (seconds) => 100 * Math.min(1, Math.max(0, seconds - now) / length);
  const track = element("div", "track");
  if (start !== null && start < now + length) {
    const bar = element("span", `${PROMISE_STYLES[kind]}${until === null ? " endless" : ""}`);
    Object.assign(bar.style, { left: `${shareOf(start)}%`, right: `${until === null ? 0 : 100 - shareOf(until)}%` });
    track.append(bar);
  }
  return track;
}

/** Fills the section of plans and bookings, and returns the function that shows them as of a time. */
function addAhead() {
  const parent = find("#ahead .list");
  let [now, length] = [0, 1];
  const columns = [
    ["What", "", (row) => row.kind],
    ["For", "name", (row) => row.name],
    ["GPUs", "number", (row) => (row.gpus ? number(row.gpus) : "")],
    ["Where", "wraps", (row) => row.where],
    ["When", "wraps", (row) => promiseText(row, now)],
    ["Time line", "bar wide", (row) => promiseBar(row, now, length)],
  ];
  const [label, span] = choice("Span", SPANS, "span");
  const textOf = (row) => `${row.kind} ${row.name} ${row.where}`;
  const update = addList(parent, { columns, textOf, noun: "promise", firstRows: 12, controls: [label] });
  const show = (promises, time) => {
    const rows = promises.map(([kind, name, start, until, gpus, where]) => ({ kind, name, start, until, gpus, where }));
    const furthest = rows.reduce((most, { start, until }) => Math.max(most, (until ?? 0) - time, 1.25 * ((start ?? 0) - time)), 600);
    const [unit] = TIME_UNITS.find(([size]) => furthest >= 2 * size);
    [now, length] = [time, Number(span.value) || 4 * unit * Math.ceil(furthest / 4 / unit)];
    const ticks = [0, 1, 2, 3, 4].map((quarter) => element("span", "", quarter ? duration((quarter * length) / 4) : "now"));
    parent.querySelector("th.wide").replaceChildren(labelled(element("div", "axis", ...ticks), "Time line"));
    parent.hidden = !rows.length;
    const meaning = `A plan is the latest start promised to a job that has waited long. The time line spans the next ${duration(length)}.`;
    note("ahead", rows.length ? meaning : "Nothing is planned, booked, reserved or due for maintenance.");
    update(rows);
    span.oninput = () => show(promises, time);
  };
  return show;
}
