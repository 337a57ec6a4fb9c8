"""
`make bench`: bbtarget beside a rival, as ratios measured in one run.

To add benchmarks, write a module with a list of comparison.Comparison, and add that to SUITES in __main__.py.
"""
