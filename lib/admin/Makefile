$(call library,admin,*.c */*.c */*/*.c)
