# A frame waits 160 ms on average, in place of 480 ms.
chunk_ms: 320
left_ms: 1280
overlap: 0.0
