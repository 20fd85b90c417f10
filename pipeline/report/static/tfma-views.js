// The bundle asks Google for its chart library, so it loads only when a reader opens a view.
let bundle;

// TFMA's table passes slice names to Google Charts as HTML, and its bar chart passes them as text.
function escapeTableText() {
  const { renderValueWithFormatOverride: renderValue } = tfma.CellRenderer;
  tfma.CellRenderer.renderValueWithFormatOverride = (value, ...options) => {
    const cell = renderValue(value, ...options);
    return typeof value === "string" && cell.f === value ? { ...cell, f: createElement("span", {}, value).innerHTML } : cell;
  };
}

const loadBundle = () => new Promise((onload) => document.head.append(createElement("script", { src: "../tfma.js", onload }))).then(escapeTableText);

function createSlicingView() {
  const { config, data } = evaluation.widgets.slicing;
  for (const { slice, metrics } of data) {
    // Evaluations in format 1 hold an F1 for single classes, which ignores false positives.
    if (slice.split(":")[0].includes("class")) delete metrics[""][""].macro_f1;
  }
  return [Object.assign(document.createElement("tfma-nb-slicing-metrics"), { config, data })];
}

// TFMA's plot knows the classes only by number.
function createPlotView(view) {
  const key = images.classes.map((name, id) => createElement("li", {}, createElement("b", {}, `${id}`), ` is ${name}`));
  return [
    createElement("p", { className: "soft" }, "In this plot, the classes have numbers:"),
    createElement("ul", { className: "key" }, ...key),
    Object.assign(document.createElement("tfma-nb-plot"), evaluation.widgets.plots[view]),
  ];
}

for (const details of document.querySelectorAll("details[data-widget]")) {
  const render = async () => {
    await (bundle ??= loadBundle());
    const view = details.dataset.widget;
    details.querySelector(".scroll").append(...(view === "slicing" ? createSlicingView() : createPlotView(view)));
  };
  details.addEventListener("toggle", render, { once: true });
}
