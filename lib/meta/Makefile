$(call library,meta,*.c */*.c */*/*.c)
