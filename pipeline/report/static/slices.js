// Tables of TFMA's metrics. `evaluation` is the cell's views.json.
const VIEW_NAMES = {
  plain: "plain",
  tta: "TTA",
  mc_dropout: "Monte Carlo dropout",
  noise: "under noise",
  fgsm: "under FGSM",
};
const SCORES = { accuracy: "Accuracy", balanced_accuracy: "Balanced accuracy", macro_f1: "Macro-F1", top_5_accuracy: "Top-5" };

// By the feature that is sliced on, its value and the view.
const sliced = new Map();
for (const { slice: { view, ...rest }, metrics } of evaluation.slices) {
  const [feature, value] = Object.entries(rest)[0] ?? ["", ""];
  if (!sliced.has(feature)) sliced.set(feature, new Map());
  sliced.get(feature).set(value, { ...sliced.get(feature).get(value), [view]: metrics });
}
const overall = sliced.get("").get("");
const shownViews = Object.keys(VIEW_NAMES).filter((view) => view in overall);

function createOverallTable() {
  const rows = shownViews.map((view) => [
    VIEW_NAMES[view],
    String(overall[view].example_count),
    ...Object.keys(SCORES).map((name) => formatPercent(overall[view][name])),
    overall[view].log_loss.toFixed(3),
  ]);
  return createTable(["View", "Images", ...Object.values(SCORES), "Log loss"], rows, { className: "cards" });
}

function createSliceTable(feature) {
  const columnNames = [
    feature[0].toUpperCase() + feature.slice(1),
    "Images",
    ...shownViews.map((view) => `Accuracy, ${VIEW_NAMES[view]}`),
    "Log loss, plain",
    "Log loss, TTA",
  ];
  const rows = [...sliced.get(feature)].map(([value, byView]) => [
    feature === "class" ? createFilterButton(value, images.classes.indexOf(value)) : value,
    String(byView.plain.example_count),
    ...shownViews.map((view) => formatPercent(byView[view].accuracy)),
    ...[byView.plain, byView.tta].map((metrics) => metrics.log_loss.toFixed(3)),
  ]);
  const table = createTable(columnNames, rows, { className: "sortable cards" });
  return createElement("div", { className: "scroll short", id: `by-${feature}` }, table);
}

document.getElementById("overall").append(createOverallTable());
document.getElementById("slices").append(...[...sliced.keys()].filter(Boolean).sort((a, b) => (b === "class") - (a === "class")).map(createSliceTable));
