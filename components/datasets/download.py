"""Download CIFAR from its publisher into the user's cache directory."""

import os
from dataclasses import dataclass
from pathlib import Path

from augreg.schemas.errors import InputError

PUBLISHER_URL = "https://www.cs.toronto.edu/~kriz"
TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Download:
    """A published archive, with its checksum and its split sizes."""

    url: str
    sha256: str
    train_examples: int = 50_000
    test_examples: int = 10_000

    @property
    def path(self) -> Path:
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        return Path(cache) / "augreg" / self.url.rpartition("/")[2]

    def fetch(self) -> Path:
        """Return the path of the archive, downloading it if it is not cached.

        Raises:
            InputError: If the download fails or has the wrong checksum. No partial file is kept.
        """
        if self.path.exists():
            return self.path
        import pooch
        import requests

        pooch.get_logger().setLevel("WARNING")
        downloader = pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT_SECONDS)
        try:
            pooch.retrieve(
                self.url, self.sha256, self.path.name, self.path.parent, downloader=downloader
            )
        except (requests.RequestException, ValueError) as error:
            reason = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
            raise InputError(
                f"could not download {self.url} ({reason}). Check the network and try again, or "
                "pass a local copy with --data PATH."
            ) from None
        return self.path


DOWNLOADS = {
    "cifar10": Download(
        f"{PUBLISHER_URL}/cifar-10-binary.tar.gz",
        "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
    ),
    "cifar100": Download(
        f"{PUBLISHER_URL}/cifar-100-binary.tar.gz",
        "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
    ),
}
