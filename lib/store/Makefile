$(call library,store,*.c)
