"""Programs that stand for vendor software inside lab nodes. Each is copied there alone."""
