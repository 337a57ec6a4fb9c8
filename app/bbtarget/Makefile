BBTARGET_SOURCES := *.c storage/*.c serve/*.c ops/*.c export/*.c
BBTARGET_SPDK := spdk_event spdk_event_bdev spdk_event_nvmf spdk_event_scheduler spdk_bdev_modules \
	spdk_sock_modules spdk_env_dpdk_rpc

$(call compile_with,$(BBTARGET_SOURCES),-I$(HERE) $$(SPDK_CFLAGS),$(SPDK_READY))
$(call program,bin/bbtarget,$(BBTARGET_SOURCES), \
	bdev_fairshare bdev_file bdev_ram bdev_slow bbfs fairshare fabric proto util, \
	$$(call spdk_libs,$(BBTARGET_SPDK)) -lsodium -lmunge)

# For the unit tests.
$(call library,target_locks,ops/locks.c)
