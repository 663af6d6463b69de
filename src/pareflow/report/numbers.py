"""How the page and the terminal write numbers."""


def milliseconds(value: float) -> str:
    return f"{value:.{3 if value < 1 else 2 if value < 100 else 0}f}"
