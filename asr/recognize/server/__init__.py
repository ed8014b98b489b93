"""The HTTP and WebSocket server of `asr serve`."""
