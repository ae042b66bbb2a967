"""Reading a backbone from whatever holds one."""
