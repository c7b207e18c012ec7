"""Thread-local suppression of other libraries' log records."""

import logging
import threading
from collections.abc import Generator
from contextlib import contextmanager


@contextmanager
def suppress_logs(*names: str, below: int = logging.WARNING) -> Generator[None]:
    """Drop the records with a level under `below` that the calling thread sends to the loggers `names`."""
    thread_id = threading.get_ident()

    def should_emit(record: logging.LogRecord) -> bool:
        return record.thread != thread_id or record.levelno >= below

    for name in names:
        logging.getLogger(name).addFilter(should_emit)
    try:
        yield
    finally:
        for name in names:
            logging.getLogger(name).removeFilter(should_emit)
