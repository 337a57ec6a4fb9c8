$(call test_program,test/api_check,api_check.c,bbio_core proto util)
