"""Object stores and HTTP servers. fsspec is imported only when a request is sent."""
