"""Each kind of table's stages, the runner that runs them, and the estimate of a build."""
