$(call program,bin/bbrun,*.c,bbio_cli bbio_core proto util,-Wl$$(comma)--gc-sections)

# Loaded only for an etcd:// address, since libcurl and its thirty libraries would double every start.
$(call shared_library,lib/libbbio-etcd.so,etcd/*.c,etcd cluster_file proto util)
