$(call unit_test,repair,*.c,repair env_posix env util)
