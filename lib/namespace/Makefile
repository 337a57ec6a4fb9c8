$(call library,namespace,*.c)
