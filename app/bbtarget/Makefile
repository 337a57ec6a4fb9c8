BBTARGET_SOURCES := *.c */*.c */*/*.c
BBTARGET_SPDK := spdk_event spdk_event_bdev spdk_event_nvmf spdk_event_scheduler spdk_bdev_modules \
	spdk_sock_modules spdk_env_dpdk_rpc

# See memory.c.
BBTARGET_WRAPS := -Wl,--wrap=spdk_free -Wl,--wrap=spdk_dma_free

$(call compile_with,$(BBTARGET_SOURCES),-I$(HERE) $$(SPDK_CFLAGS),$(SPDK_READY))
$(call program,bin/bbtarget,$(BBTARGET_SOURCES), \
	target forward admin staging namespace cache repair meta data cluster rpc store pump env_posix env \
	bdev_fairshare bdev_file bdev_ram bdev_slow disk backing bbfs fairshare etcd cluster_file fabric proto util, \
	$$(call spdk_libs,$(BBTARGET_SPDK)) -lsodium -lmunge $(BBTARGET_WRAPS))
