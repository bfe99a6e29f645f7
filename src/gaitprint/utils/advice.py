"""Advice that depends on the interface, because users of the web server cannot pass command-line options."""

_is_web_interface = False


def enable_web_advice() -> None:
    """Make `select_advice` return its `web` text from now on, in all threads of this process."""
    global _is_web_interface
    _is_web_interface = True


def select_advice(*, command_line: str, web: str) -> str:
    return web if _is_web_interface else command_line
