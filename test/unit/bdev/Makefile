# These call only the parts of the two libraries that need no SPDK.
$(call unit_test,bdev_slow,slow_test.c,bdev_slow util)
$(call unit_test,bdev_file,file_open_test.c,bdev_file util)
