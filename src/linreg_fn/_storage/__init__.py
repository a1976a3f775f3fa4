"""What outlives a process: `save` and `load` of versioned `.npz` files, and pickles."""
