// The mistakes view: lists of predictions, the filters in the URL that narrow them, and their CSV.
const MODE_NAMES = { plain: "plain", tta: "TTA" };
const { modes, defaultMode } = readEmbeddedJson("predictions");

// Returns a prediction for each image that the model was tested on.
function decodePredictions({ predicted, confidence, indices }) {
  const decodeBase64 = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer;
  const probabilities = new Float32Array(decodeBase64(confidence));
  return Array.from(new Uint16Array(decodeBase64(predicted)), (predicted, row) => {
    const image = indices ? indices[row] : row;
    return { image, label: images.labels[image], predicted, probability: probabilities[row] };
  });
}

const isWrong = (prediction) => prediction.predicted !== prediction.label;
const sortByConfidence = (predictions) => [...predictions].sort((a, b) => b.probability - a.probability);

// A class id of -1 matches every class.
function readFilters() {
  const [label, predicted] = ["class", "predicted"].map((name) => images.classes.indexOf(getParameter(name)));
  const mode = Object.hasOwn(modes, getParameter("mode")) ? getParameter("mode") : defaultMode;
  return { label, predicted, mode };
}

function describeFilters({ label, predicted, mode }) {
  const phrases = [label < 0 ? "" : `labelled ${images.classes[label]}`, predicted < 0 ? "" : `taken for ${images.classes[predicted]}`];
  return `${phrases.some(Boolean) ? ", " : ""}${phrases.filter(Boolean).join(" and ")}, in ${MODE_NAMES[mode]} evaluation`;
}

// The columns and the escaping are those of `augreg mistakes --format csv`.
function formatCsv(lists) {
  const formatField = (value) => {
    const text = /^(?![+-]\d+$)\s*[=+@-]/.test(value) ? `'${value}` : String(value);
    return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  const header = ["file", "label", "predicted", "probability", ...(lists[0].change ? ["change"] : [])];
  const rows = lists.flatMap(({ predictions, change }) =>
    predictions.map(({ image, label, predicted, probability }) =>
      [images.names[image], images.classes[label], images.classes[predicted], +probability.toFixed(6), change].slice(0, header.length),
    ),
  );
  return [header, ...rows].map((row) => `${row.map(formatField).join(",")}\n`).join("");
}

function saveCsv(lists) {
  const href = URL.createObjectURL(new Blob([formatCsv(lists)], { type: "text/csv" }));
  createElement("a", { href, download: "mistakes.csv" }).click();
}

function updateFilterForm(filters, lists) {
  const { elements } = document.getElementById("filters");
  elements.class.value = images.classes[filters.label] ?? "";
  elements.predicted.value = images.classes[filters.predicted] ?? "";
  elements.mode.value = filters.mode;
  elements.clear.hidden = filters.label < 0 && filters.predicted < 0;
  elements.save.onclick = () => saveCsv(lists);
}

function fillFilterForm() {
  const form = document.getElementById("filters");
  for (const select of [form.elements.class, form.elements.predicted]) select.append(...images.classes.map((name) => new Option(name, name)));
  form.elements.mode.append(...Object.keys(modes).map((mode) => new Option(MODE_NAMES[mode], mode)));
  form.elements.clear.onclick = () => setParameters({ class: null, predicted: null });
  form.onchange = ({ target }) => setParameters({ [target.name]: target.value });
}

// Shows the lists that `buildLists(encodedPredictions, filters)` returns, whenever the filters change.
// A list has the `id` of its element, `predictions`, their `noun`, and in a comparison its `change`.
function showMistakes(buildLists) {
  let shownFilters, lists;
  const render = () => {
    const filters = readFilters();
    if (JSON.stringify(filters) !== shownFilters) {
      shownFilters = JSON.stringify(filters);
      const isShown = (prediction) => ["label", "predicted"].every((key) => filters[key] < 0 || filters[key] === prediction[key]);
      lists = buildLists(modes[filters.mode], filters).map((list) => ({ ...list, predictions: list.predictions.filter(isShown) }));
      for (const { id, noun, predictions } of lists) {
        const count = predictions.length ? formatCount(predictions.length, noun) : `There are no ${noun}s`;
        const caption = createElement("p", { className: "soft", role: "status" }, `${count}${describeFilters(filters)}.`);
        document.getElementById(id).replaceChildren(caption, ...createGallery(predictions));
      }
      updateFilterForm(filters, lists);
    }
    updateViewer(lists.flatMap(({ predictions }) => predictions));
  };
  fillFilterForm();
  addEventListener("popstate", render);
  render();
}
