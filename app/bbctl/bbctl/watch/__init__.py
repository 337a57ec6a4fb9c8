"""Who uses the targets, and how much: samples of their counters, and the views that are made of those."""
