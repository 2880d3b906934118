"""Policy folders: load them, ask them, make them."""
