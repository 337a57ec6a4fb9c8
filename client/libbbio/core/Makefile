$(call library,bbio_core,*.c */*.c,-ldl)
