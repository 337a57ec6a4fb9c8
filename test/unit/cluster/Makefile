$(call unit_test,cluster,*.c,cluster_file proto util)
