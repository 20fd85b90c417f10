function makeSortable(table) {
  const body = table.tBodies[0];
  for (const heading of table.tHead.rows[0].cells) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.onclick = () => {
      const sign = heading.ariaSort === "descending" ? 1 : -1;
      const getValue = (row) => {
        const cell = row.cells[heading.cellIndex];
        return cell.dataset.value ?? cell.textContent.trim();
      };
      const compareValues = heading.classList.contains("number")
        ? (a, b) => (parseFloat(a) || 0) - (parseFloat(b) || 0)
        : (a, b) => a.localeCompare(b, undefined, { numeric: true });
      body.append(...[...body.rows].sort((a, b) => sign * compareValues(getValue(a), getValue(b))));
      for (const other of heading.parentNode.cells) other.ariaSort = null;
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
    };
  }
}

const splitWords = (text) => text.toLowerCase().split(/[\s,%]+/).filter(Boolean);

// Splits `query` into the longest phrases that are terms or start one, and returns a test for each.
// A phrase that is a whole term matches only that term, so "10" does not match "100".
function parseQuery(query, allTerms) {
  const words = splitWords(query);
  const tests = [];
  while (words.length) {
    const isNumbered = ["seed", "fold"].includes(words[0]) && !isNaN(words[1]);
    const startsTerm = (length) => allTerms.some((term) => term.startsWith(words.slice(0, length).join(" ")));
    let length = isNumbered ? 2 : words.length;
    while (!isNumbered && length > 1 && !startsTerm(length)) length--;
    const phrase = words.splice(0, length).join(" ");
    const isExact = isNumbered || allTerms.includes(phrase);
    tests.push((term) => (isExact ? term === phrase : term.startsWith(phrase)));
  }
  return tests;
}

function makeFilterable(input) {
  const id = input.dataset.filters;
  const rows = [...document.getElementById(id).tBodies[0].rows].map((row) => ({
    row,
    terms: JSON.parse(row.dataset.terms).map((term) => splitWords(term).join(" ")),
  }));
  const allTerms = [...new Set(rows.flatMap(({ terms }) => terms))];
  const applyFilter = () => {
    const tests = parseQuery(input.value, allTerms);
    for (const { row, terms } of rows) row.hidden = !tests.every((test) => terms.some(test));
    const count = rows.filter(({ row }) => !row.hidden).length;
    input.nextElementSibling.value = `${count} of ${rows.length} cells${count ? "" : " match. Try an axis value, a status or the start of an id."}`;
  };
  input.oninput = () => {
    history.replaceState({ ...history.state, [id]: input.value }, "");
    applyFilter();
  };
  addEventListener("pageshow", () => {
    input.value = history.state?.[id] ?? input.value;
    applyFilter();
  });
}

document.querySelectorAll("table.sortable").forEach(makeSortable);
document.querySelectorAll("input[data-filters]").forEach(makeFilterable);
