"""Helpers that read a report's pages in the browser."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

# The lineage page creates a node's links only when it is selected.
_LIST_LINKS_SCRIPT = """() => {
  const listLinks = () => [...document.querySelectorAll("a[href]")].map((link) => link.href);
  if (!document.getElementById("graph")) return listLinks();
  return steps.flatMap(({ node }) => {
    history.replaceState(null, "", `#${node}`);
    render();
    return listLinks();
  });
}"""
_LIST_ANCHORS_SCRIPT = """() => [
  ...[...document.querySelectorAll("[id]")].map((element) => element.id),
  ...(document.getElementById("graph") ? [...byId.keys(), ...Object.keys(cells)] : []),
]"""


def follow_link(link):
    """Click `link`, and wait until the scripts of the page that it opens have run."""
    link.click()
    link.page.wait_for_load_state()


def list_gallery_files(gallery):
    """Return the file names of all images of a gallery, after expanding it."""
    gallery.get_by_role("status").wait_for()
    while (more := gallery.get_by_role("button", name="Show more")).is_visible():
        more.click()
    return gallery.locator("figure small").all_inner_texts()


def crawl_report(page, index):
    """Open every page that `index` leads to, and assert that no link is dead and nothing fails."""
    errors, anchors_by_path, links, pending = [], {}, set(), {index}
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("requestfailed", lambda request: errors.append(request.url))
    while pending:
        page.goto((path := pending.pop()).as_uri())
        anchors_by_path[path] = {"", *page.evaluate(_LIST_ANCHORS_SCRIPT)}
        for url in map(urlsplit, page.evaluate(_LIST_LINKS_SCRIPT)):
            target = Path(unquote(url.path))
            assert target.is_file(), f"{path} links to {target}"
            links.add((target, unquote(url.fragment)))
        pending = {target for target, _ in links} - anchors_by_path.keys()
    assert [link for link in links if link[1] not in anchors_by_path[link[0]]] == []
    assert anchors_by_path.keys() == set(index.parent.rglob("*.html"))
    assert errors == []
