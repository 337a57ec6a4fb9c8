$(call unit_test,pump,*.c,pump backing env_posix env util)
