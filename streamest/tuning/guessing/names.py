"""What the name of a column suggests. Each pattern is matched against the name's words."""

import re
from collections.abc import Iterable

TIME = (
    r"\b(time|timestamp|stamp|datetime|ts|epoch|date|datum|fecha|elapsed|uptime|millis|micros|zeit"
    r"|uhrzeit|hora|heure|utc|gmt|tow|itow)\b|^(t( [mun]?s)?|year|seconds|secs?)$"
)
DURATION = r"\b(elapsed|duration|stopwatch|lap|mm ss|min sec)\b"
KEY = (
    r"\b(id|key|name|serial|mmsi|imei|eui|deveui|icao|callsign|mac|tag|topic|metric|field"
    r"|measurement|variable|parameter|symbol)\b"
    r"|^(sensor|device|vehicle|station|node|mote|unit|site|ship|machine|meter|channel|track)$"
)
NO_READING = r"\b(true|truth|index|unnamed|seq|count|counter|cnt|row|label|status|code|flags?)\b"
CALENDAR = {
    "%Y": r"^(year|yr|yy|yyyy)\b",
    "%m": r"^(month|mon|mo|mm)$",
    "%d": r"^(day|dy|dd)$",
    "%j": r"^(doy|jday|day of year|julian day)$",
    "%H": r"^(hour|hr|hh)$",
    "%M": r"^(minute|min|mn|mi|mm)$",
    "%S": r"^(second|sec|ss)$",
}
OF_THE_CALENDAR = r"^(dt|year|month|day|hour|minute|second|doy|weekday|week)$"
ANGLE = r"\b(heading|hdg|course|cog|bearing|azimuth|yaw|direction|dir|wd|wdir)\b"


def words(name: str) -> str:
    """
    >>> words("object.deviceID_2 (raw)"), words("latitudeE7")
    ('object device id 2 raw', 'latitude e7')
    """
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def suggests(pattern: str, name: str) -> bool:
    return bool(re.search(pattern, words(name)))


def named(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if suggests(pattern, name)]
