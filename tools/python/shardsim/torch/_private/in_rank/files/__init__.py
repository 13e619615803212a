"""Keeps the runs of one script from meeting in its files.

The first run uses the real file system, and keeps a journal of how it found what it changed. Each later run sees the
files as they were before the first, and writes to a layer of its own.
"""

from .journal import FileWatch, journal_writes
from .redirection import isolate_files

__all__ = ["FileWatch", "isolate_files", "journal_writes"]
