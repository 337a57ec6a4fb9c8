$(call library,target,*.c */*.c */*/*.c)
