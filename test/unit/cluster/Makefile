$(call unit_test,cluster,*.c,cluster cluster_file env proto util)
