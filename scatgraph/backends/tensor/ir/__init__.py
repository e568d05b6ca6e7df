"""The tensor IR: twelve operations that every target can run."""
