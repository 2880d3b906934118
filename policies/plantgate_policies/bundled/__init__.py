"""The policies that ship with plantgate."""

from pathlib import Path

PUMP = Path(__file__).parent / "pump"
