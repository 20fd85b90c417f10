// A dialog with the image that the URL's `image` parameter names, and its nearest training images.
const MIN_VIEW_SIZE = 224; // a thumbnail that is the whole image is enlarged by an integer factor
const viewer = document.body.appendChild(createElement("dialog", { id: "viewer", ariaLabel: "Image" }));

function createStoredImage(image) {
  const [[width, height], tile] = [images.storedSize, images.tileIndices[image]];
  const description = `Stored at ${height}×${width} pixels`;
  if (images.fullSizeTiles.includes(tile)) {
    const element = createElement("img", { src: `image-${tile}.jpg`, width, height, alt: images.names[image] });
    return [element, `${description}.`];
  }
  const thumbnail = createThumbnail(image);
  if (!thumbnail) return ["", ""];
  const isWhole = images.tileSize[0] === width;
  const factor = isWhole ? Math.ceil(MIN_VIEW_SIZE / Math.max(width, height)) : 1;
  thumbnail.style.width = `${factor * width}px`;
  thumbnail.classList.toggle("coarse", isWhole);
  const note = isWhole ? `shown ${factor} times as large` : "but the report has only this image's thumbnail";
  return [thumbnail, `${description}, ${note}.`];
}

function createNeighbors(image) {
  if (!images.neighbors[image]) return "";
  const cards = images.neighbors[image].map(([neighbor, similarity]) => {
    const className = images.labels[neighbor] === images.labels[image] ? "" : "other-label";
    return createElement("figure", { className }, createThumbnail(neighbor), createCaption({ image: neighbor, similarity }));
  });
  const heading = createElement("h3", {}, "Nearest training images");
  const note = createElement("p", { className: "soft" }, "By a pretrained network's features. A frame marks another label.");
  return createElement("section", { className: "neighbors" }, heading, note, createElement("div", { className: "gallery" }, ...cards));
}

// Opens or closes the viewer. `items` are the page's current images, which its buttons step through.
function updateViewer(items) {
  const index = items.findIndex(({ image }) => images.names[image] === getParameter("image"));
  if (index < 0) return viewer.close();
  const createStepButton = (text, item) => {
    const onclick = () => setParameters({ image: images.names[item.image] }, { replacesEntry: true });
    return createElement("button", { disabled: !item, onclick }, text);
  };
  const [previous, next] = [createStepButton("← Previous", items[index - 1]), createStepButton("Next →", items[index + 1])];
  const position = createElement("span", { className: "soft" }, `${index + 1} of ${items.length.toLocaleString("en")}`);
  const close = createElement("button", { onclick: () => viewer.close() }, "Close");
  const [picture, note] = createStoredImage(items[index].image);
  const figure = createElement("figure", {}, picture, createCaption(items[index]), createElement("p", { className: "soft" }, note));
  viewer.replaceChildren(
    createElement("div", { className: "toolbar" }, previous, position, next, close),
    createElement("div", { className: "content" }, figure, createNeighbors(items[index].image)),
  );
  viewer.onkeydown = ({ key }) => ({ ArrowLeft: previous, ArrowRight: next })[key]?.click();
  if (!viewer.open) viewer.showModal();
  (next.disabled ? close : next).focus();
}

viewer.onclose = () => {
  if (!viewer.open && getParameter("image")) setParameters({ image: null }, { replacesEntry: true });
};
