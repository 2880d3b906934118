"""From a proposal to a setpoint that every limit allows."""
