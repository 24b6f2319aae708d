"""The analyses that make up the evidence, each with its result, tables and part of the report."""
