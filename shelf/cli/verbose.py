"""Sends the log to stderr: warnings always, and with --verbose every command, request and cache decision."""

import logging

from shelf.cli import output

_PACKAGES = ("shelf", "shelf_index")


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = record.levelname.lower()
        output.note(f"{label}: {self.format(record)}")


def show_log(verbose: bool) -> None:
    """Other libraries' logs stay off, since they print headers and signed addresses."""
    for package in _PACKAGES:
        logger = logging.getLogger(package)
        logger.handlers = [_Stderr()]
        logger.propagate = False
        logger.setLevel(logging.DEBUG if verbose else logging.WARNING)
