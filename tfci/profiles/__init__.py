"""Settings, and the profiles that compose them."""
