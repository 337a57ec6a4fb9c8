# DEMO_ARGS, BENCH_ARGS and SHARING_ARGS go to the scripts: `make bench BENCH_ARGS=--help` lists them.
RUN_PERF = exec env BB_BUILD=$(abspath $(BUILD)) PYTHONPATH=app/bbctl:scripts/perf $(PYTHON) -B -u -m

$(call test_program,test/preload_cost,preload_cost.c)

.PHONY: demo bench sharing
demo: all
	$(Q)$(RUN_PERF) bbperf.demo $(DEMO_ARGS)

bench: all $(BUILD)/test/preload_cost
	$(Q)$(RUN_PERF) bbperf.bench $(BENCH_ARGS)

sharing: all $(BUILD)/test/pick_bench
	$(Q)$(RUN_PERF) bbperf.sharing $(SHARING_ARGS)
