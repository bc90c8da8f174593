"""Models that release 0.1.0 stored inside agents and experiment folders."""

import re
from dataclasses import replace

from ofusym.language.model import Source


def with_euler_clock(source: Source) -> Source:
    """The same model in today's language: what `clock fixed` meant then is now `clock euler`."""
    # A statement starts a line, and a model has one clock. The two words are equally long, so places stay.
    text = re.sub(r"(?i)((?:^|[\r\n])\s*clock\s+)fixed\b", r"\1euler", source.text)
    return replace(source, text=text)
