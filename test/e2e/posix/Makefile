$(call test_program,test/posix/static_copy,static_copy.c,,-static)
