// Shows the selected step with what led to it and a few that follow, so that hundreds stay readable.
const MAX_CHILD_COUNT = 12;
const { steps, cells, start } = readEmbeddedJson("steps");
const byId = new Map(steps.map((step) => [step.node, step]));
const graph = document.getElementById("graph");

const getParents = (step) => step.parents.map((id) => byId.get(id));
function memoize(compute) {
  const values = new Map();
  return (step) => values.get(step) ?? values.set(step, compute(step)).get(step);
}
const getAncestors = memoize((step) => [...new Set(getParents(step).flatMap((parent) => [parent, ...getAncestors(parent)]))]);
const getDepth = memoize((step) => Math.max(0, ...getParents(step).map((parent) => getDepth(parent) + 1)));
// An edge that a longer path already implies would only cross the others.
const getNearestParents = (step) => getParents(step).filter((one) => !getParents(step).flatMap(getAncestors).includes(one));
const nearest = new Map(steps.map((step) => [step, getNearestParents(step)]));
const getChildren = (step) => steps.filter((other) => nearest.get(other).includes(step));

function findVisibleSteps(selected) {
  const shown = new Set();
  const addWithAncestors = (step) => {
    if (shown.has(step)) return;
    shown.add(step);
    // A Gate or a Calibrator can read the evaluations of all seeds and folds, which would hide the model's own steps.
    const readsOtherModels = getParents(step).filter(({ component }) => component === "Evaluator").length > 1;
    if (!readsOtherModels || step === selected) getParents(step).forEach(addWithAncestors);
  };
  for (let level = [selected]; level.length && level.length <= MAX_CHILD_COUNT; level = [...new Set(level.flatMap(getChildren))]) {
    level.forEach(addWithAncestors);
    if (selected.isShared && level.some((step) => !step.isShared)) break;
  }
  return steps.filter((step) => shown.has(step));
}

function drawEdges(shown, boxes) {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const getAnchor = (step, side) => {
    const box = boxes.get(step);
    return [box.offsetLeft + side * box.offsetWidth, box.offsetTop + box.offsetHeight / 2];
  };
  for (const step of shown) {
    for (const parent of nearest.get(step).filter((other) => boxes.has(other))) {
      const [[x0, y0], [x1, y1]] = [getAnchor(parent, 1), getAnchor(step, 0)];
      const path = svg.appendChild(document.createElementNS(svg.namespaceURI, "path"));
      path.setAttribute("d", `M${x0},${y0} C${x0 + 18},${y0} ${x1 - 18},${y1} ${x1},${y1}`);
    }
  }
  graph.prepend(svg);
}

function createLinkList(title, links) {
  const createItem = ({ text, href }) => createElement("li", {}, href ? createElement("a", { href }, text) : text);
  return links.length ? [createElement("h3", {}, title), createElement("ul", { className: "scroll short" }, ...links.map(createItem))] : [];
}

function showDetails(step) {
  const rows = step.details.flatMap(([name, value]) => [createElement("dt", {}, name), createElement("dd", {}, value)]);
  const subsets = steps.filter((other) => other.component === "SubsetSampler");
  const subsetLinks = step.isShared ? subsets.map(({ node, caption }) => ({ text: caption, href: `#${node}` })) : [];
  document.getElementById("details").replaceChildren(
    createElement("h2", {}, step.component),
    ...step.lists.flatMap(([title, links]) => createLinkList(title, links)),
    createElement("dl", {}, ...rows),
    ...createLinkList("Subsets", subsetLinks),
  );
}

function render() {
  const requestedId = decodeURIComponent(location.hash.slice(1));
  const selected = byId.get(cells[requestedId] ?? requestedId) ?? byId.get(start);
  const shown = findVisibleSteps(selected);
  const boxes = new Map();
  const columns = [];
  for (const step of shown) {
    const className = `${step.state} ${step.mark ?? ""} ${step === selected ? "chosen" : ""}`;
    const label = [createElement("b", {}, step.component), step.mark ? createElement("em", {}, step.mark) : "", createElement("small", {}, step.caption)];
    boxes.set(step, createElement("a", { href: `#${step.node}`, className }, ...label));
    // A Gate stands next to its Pusher, so that their edge crosses no box.
    const pusher = step.component === "Gate" && shown.find(({ parents }) => parents.includes(step.node));
    (columns[pusher ? getDepth(pusher) - 1 : getDepth(step)] ??= createElement("div", { className: "column" })).append(boxes.get(step));
  }
  graph.replaceChildren(...columns.filter(Boolean));
  drawEdges(shown, boxes);
  showDetails(selected);
  boxes.get(selected).scrollIntoView({ block: "nearest", inline: "center" });
}

addEventListener("hashchange", render);
render();
