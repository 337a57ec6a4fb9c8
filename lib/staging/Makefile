$(call library,staging,*.c)
