// This file is in the pages' directory. If the index could load it, the index can link to them.
for (const link of document.querySelectorAll("a[data-page]")) link.href = link.dataset.page;
document.body.classList.add("has-pages");
