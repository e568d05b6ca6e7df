"""The compiled network: its inputs, its execution over the cores, and its files."""
