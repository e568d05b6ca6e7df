"""The values that Kymatio programs pass as `backend`."""
