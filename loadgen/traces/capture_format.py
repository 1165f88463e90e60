"""What the mirror, which writes a capture, and the reader of one agree on."""

CAPTURE = "capture.jsonl"
CAPTURE_VERSION = 1
BLOCK_BYTES = 256  # of a prompt, that one hash stands for
HASH_BYTES = 4
