"""Starts targets on the nodes of an allocation, as an ordinary user."""
