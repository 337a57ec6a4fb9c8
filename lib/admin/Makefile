$(call library,admin,*.c)
