"""Reruns the experiments of the ThemisIO and SDQoS papers on real processes."""
