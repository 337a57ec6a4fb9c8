$(call unit_test,cluster,*.c,cluster proto util)
