# The streaming setting and the beam of the paper's tables.
beam: 50
chunk_ms: 640
left_ms: 1280
overlap: 0.5
