"""
`make bench`: bbtarget beside a rival, as ratios measured in one run.

To add benchmarks, write a module whose COMPARISONS lists them, and add it to SUITES in __main__.py.
"""
