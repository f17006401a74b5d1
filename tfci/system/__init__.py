"""All that differs by operating system."""
