"""Clinical tables: the names and types of their columns, and survival."""
