$(call library,util,*.c,$$(ISAL_LIBS))
