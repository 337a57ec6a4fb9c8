"""`make demo`: two jobs share a burst buffer, first as they push and then by policy."""
