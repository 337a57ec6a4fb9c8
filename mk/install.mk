# `make install PREFIX=DIR [DESTDIR=DIR]` and `make deb`. Whatever a leaf Makefile adds to PRODUCTS is installed,
# in the part that its top folder decides: app/ is the target's, client/ and lib/ the client's, the rest tools.

PREFIX ?= /usr/local
PARTS := client target tools

# The engine goes with the fio that it was built for.
ENGINE := $(BUILD)/lib/fio-bbio.so
FILES_client = $(filter-out $(ENGINE),$(PRODUCTS_OF_client) $(PRODUCTS_OF_lib))
FILES_target = $(PRODUCTS_OF_app)
FILES_tools = $(filter-out $(FILES_client) $(FILES_target) $(PRODUCTS_OF_test),$(PRODUCTS))

PACKAGING = VERSION=$(VERSION) BUILD=$(BUILD) PYTHON=$$(command -v $(PYTHON)) SPDK_DIR=$(SPDK_DIR) \
	LIBFABRIC_DIR=$(if $(LIBFABRIC_ARCHIVE),$(LIBFABRIC_DIR)) FIO_DIR=$(FIO_DIR)

.PHONY: install deb $(PARTS:%=install-%) $(PARTS:%=deb-%)
install: $(PARTS:%=install-%)
deb: $(PARTS:%=deb-%)

$(foreach part,$(PARTS),$(eval install-$(part) deb-$(part): $(FILES_$(part))))

$(PARTS:%=install-%): install-%:
	$(call say,COPY,'$* to $(DESTDIR)$(PREFIX)')
	$(Q)$(PACKAGING) scripts/package/install.sh $* '$(DESTDIR)' '$(PREFIX)' $(FILES_$*)

DEB_DIR ?= $(BUILD)/deb
$(PARTS:%=deb-%): deb-%:
	$(Q)$(PACKAGING) scripts/package/deb.sh $* '$(DEB_DIR)' $(FILES_$*)

.PHONY: test-clone
test-clone: test-programs
	$(Q)BB_TEST_CLONE=1 BB_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest test/e2e/install -k clone
