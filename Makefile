# make [all]   set up and build         make demo    run the main job
# make test    build and run the tests  make bench   measure against stock SPDK
# make lint    check the sources        make format  lay the sources out
# make test-vm test NVMe through VFIO, RDMA and Linux's NVMe-oF initiator, in a guest
# make test-sim run 20,000 seeds of the cluster's simulator
# make fuzz    run libFuzzer on the wire decoder, log replay and the parsers
# make install PREFIX=DIR, make deb
#
# Each folder's own Makefile lists what it builds, with the functions of mk/rules.mk.

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SUFFIXES:

include mk/flags.mk mk/fuzz.mk mk/dependencies.mk mk/rules.mk

LEAVES := $(sort $(shell find lib app client test scripts -name Makefile))
$(foreach leaf,$(LEAVES),$(eval $(call include_leaf,$(leaf))))

include mk/test.mk mk/lint.mk mk/database.mk mk/install.mk

.PHONY: all clean
all: $(PRODUCTS)

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
