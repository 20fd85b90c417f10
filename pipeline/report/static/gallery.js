// Thumbnails and galleries. `images` comes from the study's images.js. An item has an `image` index,
// and, if it is a prediction, the ids `label` and `predicted` and a `probability`.
const PAGE_SIZE = 48;
const MIN_SMOOTH_WIDTH = 32; // smaller images are enlarged without smoothing

function createThumbnail(image) {
  const { tileIndices, sheetColumnCount: columnCount, tileSize: [width, height] } = images;
  if (tileIndices[image] === null) return "";
  const [sheet, index] = [Math.floor(tileIndices[image] / columnCount ** 2), tileIndices[image] % columnCount ** 2];
  const formatOffset = (steps) => `${(100 * steps) / (columnCount - 1)}%`;
  const className = `thumbnail${width < MIN_SMOOTH_WIDTH ? " coarse" : ""}`;
  const element = createElement("span", { className, role: "img", ariaLabel: images.names[image] });
  Object.assign(element.style, {
    aspectRatio: `${width} / ${height}`,
    backgroundImage: `url(sheet-${sheet}.jpg)`,
    backgroundSize: `${100 * columnCount}% ${100 * columnCount}%`,
    backgroundPosition: `${formatOffset(index % columnCount)} ${formatOffset(Math.floor(index / columnCount))}`,
  });
  return element;
}

function createCaption({ image, predicted, probability, similarity }) {
  const createClassName = (id) => createElement("b", {}, images.classes[id]);
  const label = images.labels[image];
  const lines = label === null ? [] : [["label ", createClassName(label)]];
  if (predicted !== undefined) lines.push(["taken for ", createClassName(predicted), `, ${formatPercent(probability, 0)}%`]);
  if (similarity !== undefined) lines.push([`similarity ${similarity.toFixed(2)}`]);
  const spans = lines.map((content) => createElement("span", {}, ...content));
  return createElement("figcaption", {}, ...spans, createElement("small", {}, images.names[image]));
}

// Returns a figure whose thumbnail opens `item` in the viewer.
function createCard(item) {
  const thumbnail = createThumbnail(item.image);
  const onclick = () => setParameters({ image: images.names[item.image] });
  return createElement("figure", {}, thumbnail && createElement("button", { className: "open", onclick }, thumbnail), createCaption(item));
}

// Returns the elements of a gallery that shows `createItem` of the first `items`, and more on request.
function createGallery(items, { createItem = createCard, className = "gallery" } = {}) {
  const gallery = createElement("div", { className });
  const more = createElement("button", { className: "more" });
  more.onclick = () => {
    const shownCount = gallery.childElementCount;
    gallery.append(...items.slice(shownCount, 2 * shownCount || PAGE_SIZE).map((item) => createItem(item)));
    more.hidden = gallery.childElementCount === items.length;
    more.textContent = `Show more (${(items.length - gallery.childElementCount).toLocaleString("en")} left)`;
  };
  more.click();
  return [gallery, more];
}
