"""The local web page and HTTP API, which delegate all recognition to the library."""
