"""What the time zone database says about a log, whose own zone is not known."""

from collections.abc import Collection
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones


@cache
def _zones() -> list[ZoneInfo]:
    return [ZoneInfo(name) for name in sorted(available_timezones())]


def is_in_repeated_hour(local: datetime) -> bool:
    """Whether the clocks of some zone showed this time twice, an hour apart."""
    again, hour = local.replace(fold=1), timedelta(hours=1)
    return any(zone.utcoffset(local) == (zone.utcoffset(again) or timedelta()) + hour for zone in _zones())


def offsets(names: Collection[str], year: int) -> dict[str | None, timedelta | None] | None:
    """Those of a zone that goes by these names in winter and in summer, such as CET and CEST."""
    seasons = datetime(year, 1, 15), datetime(year, 7, 15)
    named = ({zone.tzname(day): zone.utcoffset(day) for day in seasons} for zone in _zones())
    return next((found for found in named if found.keys() >= set(names)), None)
