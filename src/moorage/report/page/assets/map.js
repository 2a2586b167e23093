// The map of nodes. A few are cards with their names; thousands are tiles on canvases.

const MOST_CARDS = 60;
const MOST_GROUPS = 40;
const MOST_DOMAINS = 400;
const MOST_USERS = 12;
const CARD = { width: 150, widest: 200, gap: 14 };
const FILTERS = [["", "All nodes"], ["held", "With held room"], ["stranded", "With stranded GPUs"], ["free", "With free room"]];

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

function textsOfNode(node) {
  node.texts ??= [[node.name, node.domain, ...node.users.map(([name]) => name)].join(" ").toLowerCase(), node.tile.model];
  return node.texts;
}

/** Each of the two ways to draw a group gives its element, and the place of each node in it. */
function asCards(nodes, pageWidth) {
  const across = Math.max(1, Math.floor((pageWidth + CARD.gap) / (CARD.width + CARD.gap + (pageWidth > 600) * 30)));
  const width = Math.min(CARD.widest, Math.floor((pageWidth + CARD.gap) / across) - CARD.gap);
  const cards = nodes.map(({ name, tile }) => {
    const canvas = canvasOf(width, tile.count ? 47 : 22, true, (context, styles) => drawCard(context, styles, tile, width));
    return element("div", "card", element("b", "", name), canvas);
  });
  const picture = element("div", "cards", ...cards);
  picture.style.gridTemplateColumns = `repeat(${across}, ${width}px)`;
  return { picture, across, boxOf: (at) => cards[at].getBoundingClientRect(), indexAt: ({ target }) => cards.indexOf(target.closest(".card")) };
}

function asTiles(nodes, pageWidth, resource, size) {
  const [stepX, stepY] = [size.width + size.gapX, size.height + size.gapY];
  const across = Math.max(1, Math.floor((pageWidth + size.gapX) / stepX));
  const placeOf = (at) => ({ ...size, x: (at % across) * stepX, y: Math.floor(at / across) * stepY });
  const picture = canvasOf(pageWidth, Math.ceil(nodes.length / across) * stepY, size.height > 10, (context, styles) =>
    nodes.forEach((node, at) => drawBar(context, styles, node.tile, resource, placeOf(at), 1)),
  );
  const boxOf = (at) => {
    const [{ left, top }, { x, y }] = [picture.getBoundingClientRect(), placeOf(at)];
    return new DOMRect(left + x, top + y, size.width, size.height);
  };
  const indexAt = ({ offsetX, offsetY }) => (offsetX < across * stepX ? Math.floor(offsetY / stepY) * across + Math.floor(offsetX / stepX) : -1);
  return { picture, across, boxOf, indexAt };
}

function tipLines(node) {
  const lines = Object.entries(RESOURCES)
    .filter(([resource]) => wholeOf(node.tile[resource]))
    .map(([resource, [, unit]]) => `${resource === "memory" ? "Memory, in GiB" : unit}: ${states(node.tile[resource])}`);
  const heldFirst = [...node.users].sort((a, b) => !a[2] - !b[2]);
  const more = node.users.length > MOST_USERS ? [`and ${number(node.users.length - MOST_USERS)} more, in the list below`] : [];
  return [...lines, ...strandedBy([node]).map((each) => `Stranded: ${each}`), ...heldFirst.slice(0, MOST_USERS).map(userText), ...more];
}

/** Tells of one node, chosen by pointing, by a tap or by the arrow keys. It follows the node by name. */
function addTip(section, holder) {
  const [tip, cursor] = [withRole(element("div", "tip"), "status"), element("div", "cursor")];
  section.append(cursor, tip);
  let [groups, pinned, pointed] = [[], null, null];

  const locate = (name) => {
    for (const group of name === null ? [] : groups) {
      const at = group.nodes.findIndex((node) => node.name === name);
      if (at >= 0) return [group, at];
    }
    return [];
  };
  const show = () => {
    const [group, at] = locate(pointed ?? pinned);
    tip.hidden = cursor.hidden = !group;
    if (!group) return;
    const [node, box, frame] = [group.nodes[at], group.boxOf(at), section.getBoundingClientRect()];
    const text = tipLines(node).join("\n");
    if (tip.textContent !== `${node.name}\n${text}`) tip.replaceChildren(element("b", "", node.name), "\n", text);
    const [left, top] = [box.left - frame.left - 1, box.top - frame.top - 1];
    Object.assign(cursor.style, { left: `${left}px`, top: `${top}px`, width: `${box.width}px`, height: `${box.height}px` });
    const isAbove = box.bottom + tip.offsetHeight + 8 > innerHeight && box.top > tip.offsetHeight + 8;
    tip.style.left = `${Math.max(0, Math.min(left, frame.width - tip.offsetWidth - 2))}px`;
    tip.style.top = `${isAbove ? top - tip.offsetHeight - 6 : top + box.height + 6}px`;
  };
  const nameAt = (event) => {
    const group = groups.find(({ picture }) => picture.contains(event.target));
    return group?.nodes[group.indexAt(event)]?.name ?? null;
  };
  const point = (name) => {
    pointed = name;
    show();
  };
  const pin = (name) => {
    pinned = name;
    point(null);
  };
  const step = (key) => {
    const [group, at] = locate(pinned);
    if (key === "End") return groups.at(-1).nodes.at(-1);
    if (!group || key === "Home") return groups[0].nodes[0];
    const { across, nodes } = group;
    const to = at + { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[key];
    const neighbour = groups[groups.indexOf(group) + Math.sign(to - at)];
    const isAboveLastRow = key === "ArrowDown" && at < Math.floor((nodes.length - 1) / across) * across;
    return nodes[to] ?? (isAboveLastRow ? nodes.at(-1) : neighbour?.nodes.at(to < 0 ? -1 : 0)) ?? nodes[at];
  };

  holder.onpointermove = (event) => event.pointerType === "mouse" && point(nameAt(event));
  holder.onpointerleave = () => point(null);
  holder.onclick = (event) => pin(nameAt(event) === pinned ? null : nameAt(event));
  holder.onkeydown = (event) => {
    if (event.key === "Escape") return pin(null);
    if (!groups.length || event.altKey || !/^(Arrow|Home|End)/.test(event.key)) return;
    event.preventDefault();
    pin(step(event.key).name);
    cursor.scrollIntoView({ block: "nearest" });
    show();
  };
  // The slider keeps the tip, so that one node can be followed through time.
  document.addEventListener("click", ({ target }) => section.contains(target) || pin(null));
  return (others) => {
    groups = others;
    show();
  };
}

/** The same nodes as a table, for screen readers and for reading many at once. */
function addNodeList(section) {
  const details = element("details", "list", element("summary", "", "List these nodes, with who holds what"));
  section.append(details);
  const columns = [
    ["Node", "name", (node) => node.name],
    ["Kind", "wraps", (node) => node.tile.kind],
    ["GPUs", "wraps", (node) => (node.tile.count ? states(node.tile.gpu) : "")],
    ["CPUs", "wraps", (node) => states(node.tile.cpu)],
    ["Who", "lines", (node) => node.users.map(userText).join("\n")],
  ];
  const update = addList(details, { columns, noun: "node", firstRows: 25 });
  let latest = [];
  details.ontoggle = () => update(details.open ? latest : []);
  return (nodes) => {
    latest = nodes;
    details.hidden = !nodes.length;
    if (details.open) update(nodes);
  };
}

function describeMap(frame, nodes, resource, isOfCards) {
  const total = totalOf(nodes, resource);
  const listed = STATES.filter((state) => state !== "stranded" || resource === "gpu");
  const entries = listed.map((state) => element("span", "", element("i", state), `${number(total[state])} ${state}`));
  find("#map .legend").replaceChildren(element("b", "", RESOURCES[resource][1]), ...entries);
  const causes = strandedBy(nodes).join(", ");
  const whom = frame.isForWaiting ? "waiting GPU pod" : "GPU pod of the sizes seen";
  note(
    "map",
    (nodes.length < frame.nodes.length ? `${number(nodes.length)} of ${counted(frame.nodes.length, "node")}. ` : "") +
      "Held room is kept for pods to come. " +
      (causes && resource === "gpu" ? `Stranded GPUs are idle, but no ${whom} can use them: ${causes}. ` : "") +
      (isOfCards ? "" : `Each tile is a node${resource === "gpu" ? ", with a cell for each GPU" : ""}. `) +
      "To see who holds what, point at a node, tap it, or use the arrow keys.",
  );
}

/** Fills the map's section, and returns the function that shows a frame in it. */
function addMap(hasGpus, ...ownControls) {
  const section = find("#map");
  const resources = Object.entries(RESOURCES).filter(([resource]) => hasGpus || resource !== "gpu");
  const [resourceLabel, resource] = choice("Show", resources.map(([key, [name]]) => [key, name]), "resource");
  const [filterLabel, filter] = choice("Of", FILTERS.filter(([state]) => hasGpus || state !== "stranded"), "filter");
  const search = Object.assign(element("input"), { type: "search", placeholder: "Find by node, GPU model or job" });
  const holder = labelled(withRole(element("div", "groups"), "application"), "Map of nodes. Arrow keys go from node to node.");
  holder.tabIndex = 0;
  const controls = element("div", "controls", ...ownControls, resourceLabel, filterLabel, remembered(labelled(search, "Find nodes"), "nodes"));
  section.append(controls, element("div", "legend"), element("p", "note"), holder);
  const [moveTip, listNodes] = [addTip(section, holder), addNodeList(section)];

  let [frame, width] = [null, 0];
  const layOut = () => {
    const shownOf = (tile) => (resource.value === "gpu" && !tile.count ? "cpu" : resource.value);
    const judged = filter.value === "stranded" ? "gpu" : resource.value;
    const passing = frame.nodes.filter(({ tile }) => !filter.value || tile[judged][filter.value] >= LEAST_SHOWN);
    const matched = new Set(matching(frame.nodes, search.value, textsOfNode));
    const found = passing.filter((node) => matched.has(node));
    const isOfCards = found.length <= MOST_CARDS;
    width = holder.clientWidth;
    holder.querySelectorAll("canvas").forEach(forget);
    const groups = groupsOf(found).map(([kind, nodes]) => {
      const shown = shownOf(nodes[0].tile);
      const total = nodes.reduce((all, node) => addTo(all, node.tile[shown]), noAmounts());
      const remark = `${counted(nodes.length, "node")}. ${RESOURCES[shown][1]}: ${states(total)}`;
      const drawn = isOfCards ? asCards(nodes, width) : asTiles(nodes, width, shown, tileSize(found.length, nodes[0].tile, shown));
      return { nodes, heading: element("h3", "", kind, " ", element("small", "", remark)), ...drawn };
    });
    holder.replaceChildren(...(groups.length ? groups.flatMap(({ heading, picture }) => [heading, picture]) : ["No node to show."]));
    describeMap(frame, found, resource.value, isOfCards);
    listNodes(groups.flatMap(({ nodes }) => nodes));
    moveTip(groups);
  };
  const redraw = () => {
    layOut();
    drawPictures(section);
  };
  resource.oninput = filter.oninput = search.oninput = redraw;
  // A phone fires this whenever its address bar slides away.
  window.onresize = () => holder.clientWidth === width || redraw();
  return (next) => {
    frame = next;
    layOut();
  };
}
