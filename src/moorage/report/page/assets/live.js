// The live page: keeps a copy of the server's view, and redraws the parts that change.

const view = { facts: new Map(), nodes: new Map(), jobs: new Map() };
const JOB_FILTERS = [["", "All jobs"], ["waiting", "Waiting"], ["running", "Running"]];
const now = () => Date.now() / 1000;
const timeSince = (moment) => duration(Math.max(0, now() - moment));

/** The time since a moment, which `tick` keeps up to date. */
function elapsed(since) {
  return Object.assign(element("time", "", timeSince(since)), { since });
}

function tick() {
  for (const each of document.querySelectorAll("time")) setText(each, timeSince(each.since));
}

function trouble(text) {
  setText(find("#trouble"), text);
  find("#trouble").hidden = !text;
}

/** A line of a terminal's output, which wraps under its own last column. */
function hanging(line) {
  const made = element("div", "", line || " ");
  const indent = `min(${line.match(/^ *(- |\S+ {2,})?/)[0].length}ch, 12vw)`;
  Object.assign(made.style, { paddingLeft: indent, textIndent: `calc(-1 * ${indent})` });
  return made;
}

async function explain(job) {
  const [dialog, answer, asking] = [find("dialog"), find("dialog pre"), new AbortController()];
  find("#explained").textContent = job.name;
  answer.textContent = `Running moorage explain ${job.subject}, which tries each remedy on a copy of the cluster.`;
  dialog.onclose = () => {
    asking.abort();
    focusLine(find("#jobs tbody"), job.key);
  };
  dialog.showModal();
  try {
    const reply = await fetch(`explain?job=${encodeURIComponent(job.key)}`, { signal: asking.signal });
    answer.replaceChildren(...(await reply.text()).trimEnd().split("\n").map(hanging));
  } catch {
    if (!asking.signal.aborted) answer.textContent = "moorage ui did not answer. Is it still running?";
  }
}

function addJobs() {
  const [label, filter] = choice("Show", JOB_FILTERS, "state");
  const button = (job) => Object.assign(labelled(element("button", "", "Explain"), `Explain ${job.name}`), { onclick: () => explain(job) });
  const columns = [
    ["Job", "name", (job) => job.name],
    ["ClusterQueue", "", (job) => job.queue],
    ["GPUs", "number", (job) => (job.gpus ? number(job.gpus) : "")],
    ["State", "", (job) => job.state],
    ["For", "number", (job) => elapsed(job.since)],
    ["Why", "message lines", (job) => [job.why, job.promise && `Promised start: ${job.promise}.`].filter(Boolean).join("\n")],
    ["Remedies", "action", (job) => (job.why ? button(job) : "")],
  ];
  const textOf = (job) => `${job.name} ${job.queue} ${job.state} ${job.why}`;
  const update = addList(find("#jobs .list"), { columns, textOf, noun: "job", firstRows: 15, controls: [label], keyOf: (job) => job.key });
  const isShown = ({ state }) => ({ waiting: state !== "Running", running: /running/i.test(state) })[filter.value] ?? true;
  const inOrder = (a, b) => (a.state === "Running") - (b.state === "Running") || a.since - b.since || (a.name < b.name ? -1 : 1);
  return (filter.oninput = () => {
    note("jobs", view.jobs.size ? "Those that wait come first, the longest at the top." : "No job runs or waits.");
    find("#jobs .list").hidden = !view.jobs.size;
    update([...view.jobs.values()].filter(isShown).sort(inOrder));
  });
}

function addQueues() {
  const update = addQuotaList([], [["Longest wait", "number", (row) => (row.since === null ? "" : elapsed(row.since))]]);
  return (rows) => {
    note("queues", rows.length ? "The line marks the nominal quota; what lies beyond it is borrowed." : "No ClusterQueue has quota.");
    find("#queues .list").hidden = !rows.length;
    update(rows);
  };
}

function showSummary() {
  const summary = view.facts.get("summary");
  setText(find(".lead"), `Live from ${view.facts.get("server")}. This page only reads.`);
  const figures = [
    [summary.nodes, "node", ""],
    [summary.runningJobs, "job", " running"],
    [summary.waitingJobs, "job", " waiting"],
    [summary.pendingPods, "pod", " pending"],
  ];
  showFigures(figures, summary);
}

const READERS = {
  facts: (_, value) => value,
  nodes: (name, [tile, users, domain]) => ({ name, users, domain, tile: readTile(tile, view.facts.get("causes")) }),
  jobs: (key, [name, state, since, why, subject, queue, gpus, promise]) => ({ key, name, state, since, why, subject, queue, gpus, promise }),
};

function takeIn(changes) {
  for (const [part, read] of Object.entries(READERS)) {
    if (changes.isWhole) view[part].clear();
    for (const [key, row] of Object.entries(changes[part] ?? {})) {
      if (row === null) view[part].delete(key);
      else view[part].set(key, read(key, row));
    }
  }
}

function main() {
  followTheme();
  const [showQueues, showJobs, showAhead] = [addQueues(), addJobs(), addAhead()];
  let [showFrame, mapHasGpus] = [null, false];
  const showNodes = () => {
    const nodes = [...view.nodes.values()].sort((a, b) => (a.name < b.name ? -1 : 1));
    const hasGpus = nodes.some(({ tile }) => tile.count);
    if (!showFrame || (hasGpus && !mapHasGpus)) {
      find("#map").replaceChildren(find("#map h2"));
      [showFrame, mapHasGpus] = [addMap(hasGpus), hasGpus];
    }
    showMeters(nodes);
    showFrame({ nodes, isForWaiting: view.facts.get("isForWaiting") });
    drawPictures();
  };
  const showPromises = () => view.facts.size && showAhead(view.facts.get("ahead"), now());

  const receive = ({ data }) => {
    const changes = JSON.parse(data);
    const { facts = {}, isWhole } = changes;
    takeIn(changes);
    trouble(view.facts.get("isCurrent") ? "" : "The API server does not answer, so this page may be out of date. Trying again.");
    if (facts.summary) showSummary();
    if (facts.queues) showQueues(facts.queues);
    if (facts.ahead) showPromises();
    if (isWhole || changes.jobs) showJobs();
    if (isWhole || changes.nodes || "isForWaiting" in facts) showNodes();
    tick();
  };
  // A hidden tab lets go, which spares the server its work and the browser one of its six connections.
  let source = null;
  const listen = () => {
    source?.close();
    if (document.hidden) return;
    source = Object.assign(new EventSource("changes"), { onmessage: receive });
    source.onerror = () => trouble("moorage ui does not answer, so this page is out of date. Trying again.");
  };
  document.addEventListener("visibilitychange", listen);
  listen();
  setInterval(tick, 1000);
  setInterval(showPromises, 30_000);
}

main();
