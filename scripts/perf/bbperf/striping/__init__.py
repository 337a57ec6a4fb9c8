"""How well striping uses a cluster: scaling, and steering round a straggler."""
