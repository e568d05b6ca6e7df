"""Opens the pickles of version 0.2.0, which name internal modules and attributes."""
