"""Request bodies and stream decoding, on bytes alone."""
