// Text goes in as text, so a class or file name is never read as markup.
function createElement(tag, properties = {}, ...content) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...content);
  return element;
}

const readEmbeddedJson = (id) => JSON.parse(document.getElementById(id).textContent);
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const formatPercent = (fraction, digitCount = 2) => (100 * fraction).toFixed(digitCount);

// The first `textColumnCount` columns are text, and the rest are numbers.
function createTable(columnNames, rows, { className = "", textColumnCount = 1 } = {}) {
  const createCell = (tag) => (content, column) => {
    const element = createElement(tag, { className: column < textColumnCount ? "wrap" : "number" }, content);
    if (column === 0) element.classList.add("title");
    else element.dataset.label = columnNames[column];
    return element;
  };
  const head = createElement("thead", {}, createElement("tr", {}, ...columnNames.map(createCell("th"))));
  const body = createElement("tbody", {}, ...rows.map((row) => createElement("tr", {}, ...row.map(createCell("td")))));
  const table = createElement("table", { className }, head, body);
  if (table.classList.contains("sortable")) makeSortable(table);
  return table;
}

// The query string holds the filters and the open image, so a view can be bookmarked.
const getParameter = (name) => new URLSearchParams(location.search).get(name);

// Sets each parameter of `changes`, or removes it if it is empty, and notifies the `popstate` listeners.
function setParameters(changes, { replacesEntry = false } = {}) {
  const url = new URL(location);
  for (const [name, value] of Object.entries(changes)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  history[replacesEntry ? "replaceState" : "pushState"](null, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
}
