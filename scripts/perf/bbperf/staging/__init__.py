"""Staging against cp, and bursts into a cache against the model of a bounded buffer."""
