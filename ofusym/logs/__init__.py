"""From a user's log to transitions. pandas is imported only for files, dates and text."""

from ofusym.logs.inputs import read_inputs
from ofusym.logs.pairing import Log
from ofusym.logs.reading import read_log

__all__ = ["Log", "read_inputs", "read_log"]
