"""The config: its schema, the rules of its fields, its checks, and how stored values become one."""
