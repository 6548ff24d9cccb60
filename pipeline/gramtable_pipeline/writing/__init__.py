"""What a build writes: the work folder, shards, and publishing a table."""
