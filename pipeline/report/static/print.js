// A printed page cannot be clicked, so its collapsed sections are open while it prints.
addEventListener("beforeprint", () => {
  const collapsed = document.querySelectorAll("details:not([open], [data-widget])");
  for (const details of collapsed) details.open = true;
  addEventListener("afterprint", () => collapsed.forEach((details) => (details.open = false)), { once: true });
});
