"""Every use of a library's private API, with one module for each library."""
