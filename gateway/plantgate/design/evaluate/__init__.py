"""Compare policies in closed loop on a simulated plant."""
