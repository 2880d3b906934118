"""Text from a server or a user stays text."""


def printable(text: str) -> str:
    """Escaped as TOML would, so that it cannot steer a terminal and still pastes as the same text."""
    return "".join(char if char.isprintable() else f"\\U{ord(char):08X}" for char in text)


def one_line(text: str) -> str:
    """Blanked where it would start a line of its own or steer a terminal."""
    return "".join(char if char.isprintable() else " " for char in text)


def storable(text: str) -> str:
    """JSON can carry half a surrogate pair, which the journal could never write."""
    return text.encode(errors="replace").decode()
