$(call library,pump,*.c)
