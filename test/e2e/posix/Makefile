$(call test_program,test/posix/static_copy,static_copy.c,,-static)
$(call test_program,test/posix/differential,differential/*.c,util)
