$(call unit_test,client,*.c,bbio_core proto util)
