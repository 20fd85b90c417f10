"""Uses of ML Metadata's private API. setup.py admits only versions that have it."""

from collections.abc import Callable
from typing import Any

from ml_metadata import errors, metadata_store
from ml_metadata.proto import metadata_store_service_pb2 as service


class InterceptedStore(metadata_store.MetadataStore):
    """A store with a hook around every request, for which ML Metadata has no public API."""

    def intercept_request(self, request: Any, response: Any, send: Callable[[], None]) -> None:
        """Handle one request; subclasses override this. `send` sends it and fills `response`."""
        send()

    def _call(self, method_name: str, request: Any, response: Any, **options: Any) -> None:
        call = super()._call
        self.intercept_request(
            request, response, lambda: call(method_name, request, response, **options)
        )

    def is_connected(self) -> bool:
        """Test the connection, bypassing `intercept_request`. A lost one has no error code."""
        request, response = service.GetContextTypesRequest(), service.GetContextTypesResponse()
        try:
            self._call_method("GetContextTypes", request, response)
        except errors.StatusError:
            return False
        return True

    def take_connection(self, other: metadata_store.MetadataStore) -> None:
        """Use the connection of `other`, since a store connects only in its constructor."""
        self._metadata_store = other._metadata_store
