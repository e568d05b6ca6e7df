"""The tensor back end: lowers steps to a tensor program, and emits that for a target."""
