"""Recipe stages and their runner."""
