# `make fuzz` runs each libFuzzer program of test/fuzz for FUZZ_SECONDS, or those that FUZZERS names.
# Its corpus grows in build/fuzz/NAME.corpus. An input that fails is left beside that, and replays as an argument.

FUZZ_SECONDS ?= 60

FLAVOURS += fuzz
FLAGS_fuzz = $(FLAGS_asan) -fsanitize=fuzzer-no-link
$(BUILD)/obj/fuzz/%.o $(BUILD)/fuzz/%: CC = clang

# $(call fuzzer,NAME,SOURCES,LIBRARIES[,OPTIONS FOR LIBFUZZER])
fuzzer = $(eval $(call link_rule,fuzz/$1,$2,$3,-fsanitize=fuzzer,fuzz))$(eval FUZZERS += $1)$(eval FUZZ_OPTIONS_$1 = $4)

.PHONY: fuzz
fuzz: | $(BUILD)/setup/packages-fuzz
	@$(MAKE) --output-sync=target $(FUZZERS:%=fuzz-%)

fuzz-%: $(BUILD)/fuzz/%
	@mkdir -p $<.corpus
	$(Q)$< $<.corpus -max_total_time=$(FUZZ_SECONDS) -timeout=60 -artifact_prefix=$<- $(FUZZ_OPTIONS_$*) $(FUZZ_ARGS) 2>$<.log \
		|| { tail -n 60 $<.log; exit 1; }
	@echo "$*: $$(tail -n 1 $<.log)"
