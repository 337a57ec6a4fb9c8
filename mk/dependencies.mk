# SPDK, libfabric and fio: the copies named by SPDK_DIR, LIBFABRIC_DIR and FIO_DIR, or else built once
# into a cache outside the checkout. The number in a folder's name goes up when its recipe changes.

# Root's cache is readable by all, so that every user can run what build/tools links to.
CACHE_DIR ?= $(if $(filter 0,$(shell id -u)),/var/cache,$(or $(XDG_CACHE_HOME),$(HOME)/.cache))/bbtarget

# One stamp for each group of scripts/setup/packages.txt. apt runs one at a time.
packages = $(BUILD)/setup/packages-$1
.PRECIOUS: $(call packages,%)
$(call packages,%): scripts/setup/packages.txt
	@mkdir -p $(@D)
	@flock $(@D) scripts/setup/packages.sh $* $(if $(filter test,$(MAKECMDGOALS)),test)
	@touch $@

# $(call dependency,VARIABLE,name,recipe number,a file that a usable copy has)
define dependency
ifdef $1_DIR
$1_READY := $$($1_DIR)/$4
$$($1_READY):
	@echo "$1_DIR=$$($1_DIR) has no $4; name a built copy of $2, or unset it to have one built" >&2; exit 1
else
$1_DIR := $(CACHE_DIR)/$2-$3
$1_READY := $$($1_DIR)/.built
$$($1_READY): | $(call packages,build)
	@mkdir -p $(CACHE_DIR)
	@flock $(CACHE_DIR) scripts/setup/dependency.sh $2 $$($1_DIR)
endif
endef
$(eval $(call dependency,SPDK,spdk,1,include/spdk/event.h))
$(eval $(call dependency,LIBFABRIC,libfabric,2,include/rdma/fabric.h))
$(eval $(call dependency,FIO,fio,1,config-host.h))

# These expand inside recipes, by when the dependencies exist.
pkg_config = $(shell PKG_CONFIG_PATH=$1/lib/pkgconfig:$1/lib64/pkgconfig pkg-config $2)

SPDK_CFLAGS = -isystem $(SPDK_DIR)/include
# $(call spdk_libs,PACKAGES): SPDK's modules register from constructors, so archives go in whole.
spdk_libs = -Wl,--whole-archive -Wl,-Bstatic $(call pkg_config,$(SPDK_DIR),--libs $1 spdk_env_dpdk) \
	-Wl,-Bdynamic -Wl,--no-whole-archive $(call pkg_config,$(SPDK_DIR),--libs --static spdk_syslibs)

LIBFABRIC_CFLAGS = $(patsubst -I%,-isystem %,$(call pkg_config,$(LIBFABRIC_DIR),--cflags libfabric))
# The bundled copy is static; a site's may be shared.
LIBFABRIC_ARCHIVE = $(if $(wildcard $(LIBFABRIC_DIR)/lib*/libfabric.so),,$(wildcard $(LIBFABRIC_DIR)/lib/libfabric.a))
LIBFABRIC_LIBS = $(if $(LIBFABRIC_ARCHIVE),$(call pkg_config,$(LIBFABRIC_DIR),--libs --static libfabric), \
	$(call pkg_config,$(LIBFABRIC_DIR),--libs libfabric) \
	-Wl$(comma)-rpath$(comma)$(call pkg_config,$(LIBFABRIC_DIR),--variable=libdir libfabric))

TOOLS := $(addprefix $(BUILD)/tools/,fio nvmf_tgt spdk_nvme_perf spdk_top spdk spdk-rpc)
PRODUCTS += $(TOOLS)
$(BUILD)/tools/fio: | $(FIO_READY)
	@mkdir -p $(@D)
	$(Q)ln -sf $(abspath $(FIO_DIR))/fio $@
$(BUILD)/tools/spdk: | $(SPDK_READY)
	@mkdir -p $(@D)
	$(Q)ln -sfn $(abspath $(SPDK_DIR))/share/spdk $@
$(BUILD)/tools/spdk-rpc: scripts/package/spdk-rpc.sh
	$(Q)install -D $< $@
$(BUILD)/tools/%: | $(SPDK_READY)
	@mkdir -p $(@D)
	$(Q)ln -sf $(abspath $(SPDK_DIR))/bin/$* $@
