"""Updates the source manifest after a change to code that decides numbers.

Run this module with `python -m`. Add `--same-numbers` if the change alters no result.
"""

import argparse
import json
import sys

from augreg.pipeline.fingerprint.revisions import (
    GRAPH_MODULE,
    MANIFEST_PATH,
    STEPS,
    get_code_units,
    hash_sources,
    read_manifest,
)
from augreg.schemas.atomic_write import write_atomically
from augreg.schemas.records.steps import Step


def build_manifest() -> dict[str, dict[str, str]]:
    """Return the manifest of the installed source."""
    code_units, sources = get_code_units(), hash_sources(GRAPH_MODULE)
    for code_id in code_units:
        sources |= hash_sources(code_id)
    revisions = {code_id: code_unit.version for code_id, code_unit in code_units.items()}
    return {"revisions": revisions, "sources": sources}


def find_unversioned_changes() -> dict[str, list[str]]:
    """Return each changed module, with the code ids that use it and have no new revision."""
    manifest, changes = read_manifest(), dict[str, list[str]]()
    released_hashes = set(manifest["sources"].values())
    for code_id, code_unit in get_code_units().items():
        if manifest["revisions"].get(code_id) != code_unit.version:
            continue
        hashes = hash_sources(code_id)
        # The graph's hash enters the key of ExampleGen, on which all other keys depend.
        if code_id == STEPS[Step.EXAMPLE_GEN].id:
            hashes |= hash_sources(GRAPH_MODULE)
        for name, syntax_hash in hashes.items():
            if syntax_hash not in released_hashes:
                changes.setdefault(name, []).append(code_id)
    return changes


def main() -> None:
    """Write the manifest, or exit with the changes that need a new revision."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--same-numbers", action="store_true", help="The changes alter no result.")
    if not parser.parse_args().same_numbers and (changes := find_unversioned_changes()):
        lines = (f"Changed: {name}, used by {', '.join(ids)}\n" for name, ids in changes.items())
        sys.exit(
            f"{''.join(lines)}If results change, raise the revision of each of those steps and "
            "plugins. If not, and tests/golden passes, add --same-numbers."
        )
    write_atomically(MANIFEST_PATH, json.dumps(build_manifest(), indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
