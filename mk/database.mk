# build/compile_commands.json, for clangd and its like: an entry for each C source, with the flags that it gets.

# MPI's headers come only with the tests' packages.
DATABASE_ENTRIES := $(call objects,json,$(filter-out %/mpi_io.c,$(C_SOURCES)))
in_json = $(subst ",\",$(subst \,\\,$1))

.PRECIOUS: $(BUILD)/obj/json/%/
$(BUILD)/obj/json/%/:
	@mkdir -p $@

$(foreach entry,$(DATABASE_ENTRIES),$(eval $(entry): | $(dir $(entry))))
$(BUILD)/obj/json/%.o: $(LEAVES) mk/flags.mk | $(call packages,build)
	$(file >$@,{"directory": "$(call in_json,$(CURDIR))", "file": "$*", "command": "$(call in_json,$(strip \
		$(CC) $(BASE_CFLAGS) $(FLAGS_opt) $(OWN_CFLAGS) -c $*))"})

all: $(BUILD)/compile_commands.json
$(BUILD)/compile_commands.json: $(DATABASE_ENTRIES)
	$(Q)cat $^ | sed -e '1s/^/[/' -e '$$!s/$$/,/' -e '$$s/$$/]/' >$@
