$(call unit_test,env,*.c,env_posix env util)
