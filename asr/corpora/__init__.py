"""One module per corpus or file format, each yielding manifest rows."""
