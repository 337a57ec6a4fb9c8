$(call library,proto,*.c)
