"""Running a plan, on the host or in a container."""
