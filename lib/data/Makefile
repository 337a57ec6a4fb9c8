$(call library,data,*.c */*.c */*/*.c)
