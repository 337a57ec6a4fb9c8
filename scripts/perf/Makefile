# DEMO_ARGS and BENCH_ARGS go to the scripts: `make bench BENCH_ARGS=--help` lists them.
RUN_PERF = exec env BB_BUILD=$(abspath $(BUILD)) PYTHONPATH=app/bbctl:scripts/perf $(PYTHON) -B -u -m

.PHONY: demo bench
demo: all
	$(Q)$(RUN_PERF) bbperf.demo $(DEMO_ARGS)

bench: all
	$(Q)$(RUN_PERF) bbperf.bench $(BENCH_ARGS)
