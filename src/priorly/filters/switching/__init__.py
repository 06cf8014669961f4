"""Several Gaussian models of one state, of which one is in force at a time."""
