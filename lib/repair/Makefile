$(call library,repair,*.c */*.c */*/*.c)
