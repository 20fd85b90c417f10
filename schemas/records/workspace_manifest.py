"""The file that identifies a directory as a workspace."""

from pydantic import BaseModel

WORKSPACE_MANIFEST_FILE = "augreg-workspace.json"
FORMAT_VERSION = 2
DEFAULT_WORKSPACE = "augreg-workspace"


class WorkspaceManifest(BaseModel):
    """A workspace's format version and metadata database."""

    format: int = FORMAT_VERSION
    metadata: str | None = None  # a PostgreSQL URL, never with a password; else SQLite
