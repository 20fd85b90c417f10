// Shows sets of similar images. Each element with `data-sets` gets the sets under that key.
const imageIndices = new Map(images.names.map((name, index) => [name, index]));
const items = [];
for (const element of document.querySelectorAll("[data-sets]")) {
  const sets = readEmbeddedJson("sets")[element.dataset.sets].map((names) => names.map((name) => ({ image: imageIndices.get(name) })));
  const createItem = (members) => createElement("div", { className: "set" }, ...members.map(createCard));
  element.append(...createGallery(sets, { createItem, className: "sets" }));
  items.push(...sets.flat());
}
addEventListener("popstate", () => updateViewer(items));
updateViewer(items);
