"""Simulated plants behind a simulated DCS, served over OPC UA."""
