$(call library,util,*.c,-lisal)
