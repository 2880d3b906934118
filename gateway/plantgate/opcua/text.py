"""A server's text stays text."""


def printable(text: str) -> str:
    """Escaped as TOML would, so that it cannot steer a terminal and still pastes as the same text."""
    return "".join(char if char.isprintable() else f"\\U{ord(char):08X}" for char in text)
