$(call library,bbio_core,*.c,-ldl)
