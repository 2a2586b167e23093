// Searchable tables. Only the rows on show are elements, so a list may be very long.

const MORE_ROWS = 200;

/**
 * Adds a table, and returns the function that gives it other rows. Each column is [heading, class,
 * row => content]. `textOf` gives what a search looks through; without it there is no search.
 * On a phone each row is a block, which would cost a table its roles if they were not spelled out.
 */
function addList(parent, { rows = [], columns, textOf, noun, firstRows = Infinity, total = 0, controls = [], keyOf }) {
  const search = labelled(Object.assign(element("input"), { type: "search", placeholder: "Search" }), `Search each ${noun}`);
  const [count, body, more] = [element("span", "note"), withRole(element("tbody"), "rowgroup"), element("button", "", "Show more")];
  const headings = columns.map(([heading, className]) => withRole(element("th", className, heading), "columnheader"));
  const table = withRole(element("table", "", element("thead", "", withRole(element("tr", "", ...headings), "row")), body), "table");
  if (textOf) parent.append(element("div", "controls", remembered(search, noun), ...controls, count));
  parent.append(labelled(table, `${noun}s`), more);

  const [lines, texts] = [new WeakMap(), new WeakMap()];
  const cached = (cache, make) => (row) => cache.get(row) ?? cache.set(row, make(row)).get(row);
  const textsOf = cached(texts, (row) => [textOf(row).toLowerCase()]);
  const lineOf = cached(lines, (row) => {
    const cells = columns.map(([heading, className, content]) => {
      const cell = withRole(element("td", className, content(row)), "cell");
      cell.dataset.label = heading;
      cell.classList.toggle("blank", !cell.firstElementChild && !cell.textContent);
      return cell;
    });
    return Object.assign(withRole(element("tr", "", ...cells), "row"), { key: keyOf?.(row) });
  });

  let shown = firstRows;
  const show = () => {
    const found = matching(rows, search.value, textsOf);
    replaceLines(body, found.slice(0, shown).map(lineOf));
    more.hidden = shown >= found.length;
    table.hidden = !found.length;
    const all = counted(rows.length, noun);
    const leftOut = total > rows.length ? ` ${number(total - rows.length)} more are left out, to keep the page small.` : "";
    setText(count, `${found.length === rows.length ? all : `${number(found.length)} of ${all}`}.${leftOut}`);
  };
  search.oninput = () => {
    // Only now, or a live page would announce every change in the count.
    withRole(count, "status");
    shown = firstRows;
    show();
  };
  more.onclick = () => {
    const firstNew = shown;
    shown += MORE_ROWS;
    show();
    if (more.hidden) Object.assign(body.children[firstNew], { tabIndex: -1 }).focus();
  };
  show();
  return (others) => {
    rows = others;
    show();
  };
}

/** Touches only the lines that differ, so that a selection and the keyboard's place outlast an update. */
function replaceLines(body, lines) {
  const focused = body.contains(document.activeElement) ? document.activeElement.closest("tr") : null;
  const kept = new Set(lines);
  for (const line of [...body.children]) if (!kept.has(line)) line.remove();
  let next = body.firstElementChild;
  for (const line of lines) {
    if (line === next) next = next.nextElementSibling;
    else body.insertBefore(line, next);
  }
  if (focused?.key && !body.contains(document.activeElement)) focusLine(body, focused.key);
}

function focusLine(body, key) {
  [...body.children].find((line) => line.key === key)?.querySelector("button")?.focus({ preventScroll: true });
}

/** A list whose rows are [seconds, kind, name, message], with the kind and message by number. */
function addListing(parent, { rows, kinds, messages, total }, [time, kind, name, message], noun, firstRows) {
  const columns = [
    [time, "number", (row) => duration(row[0])],
    [kind, "", (row) => kinds[row[1]]],
    [name, "name", (row) => row[2]],
    [message, "message", (row) => messages[row[3]]],
  ];
  const textOf = (row) => `${kinds[row[1]]} ${row[2]} ${messages[row[3]]}`;
  addList(parent, { rows, columns, textOf, noun, firstRows, total });
}
