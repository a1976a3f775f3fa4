"""Which engine computes values on a CPU."""


def engine() -> str:
    """The engine in use on a CPU."""
    return "portable"
