// The confusion matrix and the class table, whose numbers and names filter the mistakes below them.
const MAX_MATRIX_SIZE = 30; // classes; beyond that, only the classes of the commonest confusions
const MAX_CONFUSION_COUNT = 12;
const PIXELS_PER_LETTER = 16; // twice a letter's width, which leaves room for the rows' names

function createFilterButton(text, label, predicted = -1) {
  const filters = { class: images.classes[label], predicted: images.classes[predicted] };
  const title = predicted < 0 ? `All mistakes on ${filters.class}` : `labelled ${filters.class} and taken for ${filters.predicted}`;
  const onclick = () => {
    setParameters(filters);
    document.getElementById("mistakes").scrollIntoView();
  };
  return createElement("button", { title, onclick }, String(text));
}

// Returns, for each label, a map from a predicted class to the number of images.
function countConfusions(predictions) {
  const counts = images.classes.map(() => new Map());
  for (const { label, predicted } of predictions) counts[label].set(predicted, (counts[label].get(predicted) ?? 0) + 1);
  return counts;
}

const sumValues = (values) => [...values].reduce((sum, value) => sum + value, 0);

// If the names do not fit, columns get the class's number, which the rows explain.
function createMatrix(counts, ids) {
  const namesFit = ids.map((id) => images.classes[id]).join(" ").length * PIXELS_PER_LETTER < Math.min(innerWidth, 1100);
  const isPartial = ids.length < images.classes.length;
  const rows = ids.map((label) => {
    const total = sumValues(counts[label].values());
    const createCell = (count, content) => {
      const cell = createElement("td", { className: count ? "" : "zero" }, count ? content : "0");
      if (count) cell.style.background = `rgb(var(--heat) / ${Math.sqrt(count / total)})`;
      return cell;
    };
    const rowCounts = ids.map((predicted) => counts[label].get(predicted) ?? 0);
    const cells = rowCounts.map((count, column) => createCell(count, createFilterButton(count, label, ids[column])));
    const otherCount = total - sumValues(rowCounts);
    if (isPartial) cells.push(createCell(otherCount, String(otherCount)));
    const key = namesFit ? "" : createElement("small", {}, `#${label} `);
    return createElement("tr", {}, createElement("th", {}, key, createFilterButton(images.classes[label], label)), ...cells);
  });
  const headings = ids.map((id) => createElement("th", { title: images.classes[id] }, namesFit ? images.classes[id] : `#${id}`));
  if (isPartial) headings.push(createElement("th", {}, "other"));
  const head = createElement("thead", {}, createElement("tr", {}, createElement("td"), ...headings));
  return createElement("table", { className: "matrix" }, head, createElement("tbody", {}, ...rows));
}

// Lists the tested classes, the one with the lowest recall first.
function createClassTable(counts) {
  const classes = counts.map((row, label) => ({ label, total: sumValues(row.values()), correct: row.get(label) ?? 0 }));
  const rows = classes
    .filter(({ total }) => total)
    .sort((a, b) => a.correct / a.total - b.correct / b.total)
    .map(({ label, total, correct }) => [
      createFilterButton(images.classes[label], label),
      String(total),
      String(total - correct),
      formatPercent(correct / total, 1),
    ]);
  return createElement("div", { className: "scroll short" }, createTable(["Class", "Images", "Wrong", "Recall, %"], rows, { className: "classes sortable" }));
}

function createConfusionPanel(predictions) {
  const counts = countConfusions(predictions);
  const entries = counts.flatMap((row, label) => [...row].map(([predicted, count]) => ({ label, predicted, count })));
  const commonest = entries.filter(isWrong).sort((a, b) => b.count - a.count).slice(0, Math.min(MAX_CONFUSION_COUNT, counts.length));
  const isLarge = images.classes.length > MAX_MATRIX_SIZE;
  const involved = new Set(commonest.flatMap(({ label, predicted }) => [label, predicted]));
  const ids = [...images.classes.keys()].filter((id) => !isLarge || involved.has(id));
  const note = `Only the ${ids.length} of ${images.classes.length} classes that are most confused. The table of classes has them all.`;
  const matrix = createElement("div", { className: "scroll" }, createMatrix(counts, ids));
  const rows = commonest.map(({ label, predicted, count }) => [images.classes[label], images.classes[predicted], createFilterButton(count, label, predicted)]);
  return [
    ids.length ? createElement("div", {}, matrix, isLarge ? createElement("p", { className: "soft" }, note) : "") : "",
    createClassTable(counts),
    rows.length ? createTable(["Most confused", "Taken for", "Images"], rows, { className: "confused", textColumnCount: 2 }) : "",
  ];
}

let matrixMode;
showMistakes((encoded, { label, predicted, mode }) => {
  const predictions = decodePredictions(encoded);
  if (mode !== matrixMode) {
    matrixMode = mode;
    document.getElementById("matrix-mode").textContent = MODE_NAMES[mode];
    document.getElementById("matrices").replaceChildren(...createConfusionPanel(predictions));
  }
  const isDiagonal = label >= 0 && label === predicted;
  const listed = sortByConfidence(isDiagonal ? predictions : predictions.filter(isWrong));
  return [{ id: "chosen-images", noun: isDiagonal ? "correct prediction" : "mistake", predictions: listed }];
});
