"""Every decision, as pure functions: no clock, I/O, logging or randomness."""
