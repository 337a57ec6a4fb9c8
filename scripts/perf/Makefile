# BENCH_ARGS and its like go to the scripts: `make bench BENCH_ARGS=--help` lists them.
RUN_PERF = exec env BB_BUILD=$(abspath $(BUILD)) PYTHONPATH=app/bbctl:scripts/perf $(PYTHON) -B -u -m

$(call test_program,test/preload_cost,preload_cost.c)
$(call test_program,test/metadata_cost,metadata_cost.c)
$(call test_program,test/fill_directory,fill_directory.c,util)
$(call test_program,test/round_trip,round_trip.c,fabric util)
$(call test_program,test/create_cost,create_cost.c,bbio_core proto util)
$(call test_program,test/crowd,crowd.c,bbio_core proto util)

.PHONY: demo bench sharing
demo: all
	$(Q)$(RUN_PERF) bbperf.demo $(DEMO_ARGS)

bench: all $(addprefix $(BUILD)/test/,preload_cost metadata_cost create_cost fill_directory round_trip crowd) \
		| $(call packages,bench)
	$(Q)$(RUN_PERF) bbperf.bench $(BENCH_ARGS)

sharing: all $(BUILD)/test/pick_bench
	$(Q)$(RUN_PERF) bbperf.sharing $(SHARING_ARGS)

.PHONY: endurance
endurance: all
	$(Q)$(RUN_PERF) bbperf.endurance $(ENDURANCE_ARGS)

.PHONY: knobs
knobs: all
	$(Q)$(RUN_PERF) bbperf.knobs $(KNOBS_ARGS)

.PHONY: striping
striping: all
	$(Q)$(RUN_PERF) bbperf.striping $(STRIPING_ARGS)

.PHONY: staging
staging: all
	$(Q)$(RUN_PERF) bbperf.staging $(STAGING_ARGS)
