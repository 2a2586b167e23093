// Searchable tables. Only the rows on show are elements, so a list may be very long.

const MORE_ROWS = 200;

/** Each column is [heading, class, row => content]. `textOf` gives what a search looks through. */
function addList(parent, { rows, columns, textOf, noun, firstRows, total = rows.length }) {
  const search = Object.assign(element("input"), { type: "search", placeholder: "Search" });
  search.setAttribute("aria-label", `Search each ${noun}`);
  const [count, body, more] = [element("span", "note"), element("tbody"), element("button", "", "Show more")];
  count.setAttribute("role", "status");
  const headings = columns.map(([heading, className]) => element("th", className, heading));
  const table = element("table", "", element("thead", "", element("tr", "", ...headings)), body);
  parent.append(element("div", "controls", search, count), table, more);

  let [found, texts] = [rows, null];
  const show = (howMany) => {
    for (const row of found.slice(body.children.length, howMany)) {
      body.append(element("tr", "", ...columns.map(([, className, cell]) => element("td", className, cell(row)))));
    }
    more.hidden = body.children.length === found.length;
    const all = counted(rows.length, noun);
    const leftOut = total > rows.length ? ` ${number(total - rows.length)} more are left out, to keep the page small.` : "";
    count.textContent = `${found.length === rows.length ? all : `${number(found.length)} of ${all}`}.${leftOut}`;
  };
  search.oninput = () => {
    texts ??= rows.map((row) => textOf(row).toLowerCase());
    const matches = matcher(search.value);
    found = rows.filter((_, at) => matches(texts[at]));
    body.replaceChildren();
    show(firstRows);
  };
  more.onclick = () => show(body.children.length + MORE_ROWS);
  show(firstRows);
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
