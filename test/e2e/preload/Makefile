# The programs that these tests run, in build/test/preload.

$(foreach name,libc_calls signals spawning registers, \
	$(call test_program,test/preload/$(name),programs/$(name).c))
$(call test_program,test/preload/list_sites,programs/list_sites.c,preload bbio_core proto util)

# $(call foreign_program,NAME,SOURCE,COMMAND[,LIBRARIES]): one that is built as its users would build it.
define foreign_program
TEST_PROGRAMS += $(BUILD)/test/preload/$1
$(BUILD)/test/preload/$1: $(HERE)/programs/$2 $(HERE)/programs/check.h | $(call packages,test)
	$$(call say,BUILD,$$@)
	@mkdir -p $$(@D)
	$(Q)$3 -O2 -Wall -Wextra -Werror -o $$@ $$< $4
endef

$(eval $(call foreign_program,libc_calls_fortified,libc_calls.c,$(CC) -D_GNU_SOURCE -D_FORTIFY_SOURCE=2))
$(eval $(call foreign_program,streams,streams.cc,$(CXX) -std=c++17))
$(eval $(call foreign_program,cancel,cancel.cc,$(CXX) -std=c++17 -pthread))
$(eval $(call foreign_program,records,records.f90,gfortran))
$(eval $(call foreign_program,mpi_io.mpich,mpi_io.c,mpicc.mpich))
$(eval $(call foreign_program,mpi_io.openmpi,mpi_io.c,mpicc.openmpi))
$(call compile_with,programs/mpi_io.c,$$(patsubst -I%,-isystem %,$$(shell pkg-config --cflags-only-I mpich)))

LINK_LIBBBIO := -L$(BUILD)/lib -lbbio '-Wl,-rpath,$$ORIGIN/../../lib'
$(eval $(call foreign_program,linked,linked.c,$(CC) -Iclient/libbbio,$$(LINK_LIBBBIO)))
$(BUILD)/test/preload/linked: client/libbbio/bbio.h | $(BUILD)/lib/libbbio.so

OTHER_GLIBCS := $(CACHE_DIR)/glibcs-1
TEST_PROGRAMS += $(BUILD)/test/preload/glibcs
$(BUILD)/test/preload/glibcs: | $(call packages,test)
	@mkdir -p $(@D) $(CACHE_DIR)
	@flock $(CACHE_DIR) scripts/setup/dependency.sh glibcs $(OTHER_GLIBCS)
	$(Q)ln -sfn $(OTHER_GLIBCS) $@
