"""Turns text into a time with its zone. dateutil reads only date and clock: it drops PST, and reverses UTC+2."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from functools import cache
from typing import cast
from zoneinfo import ZoneInfo, available_timezones

from dateutil import parser

from gradclinic.errors import ClinicError

EXAMPLE = '"2030-02-01 23:59 America/New_York"'
# A place that uses each, and the hours from UTC. CST, IST, BST, AST and others have several common meanings.
ABBREVIATIONS: dict[str, dict[str, float]] = {
    "UTC": {"UTC": 0, "UT": 0, "GMT": 0, "Z": 0},
    "Etc/GMT+12": {"AOE": -12},
    "Pacific/Honolulu": {"HST": -10},
    "America/Anchorage": {"AKST": -9, "AKDT": -8},
    "America/Los_Angeles": {"PST": -8, "PDT": -7},
    "America/Denver": {"MST": -7, "MDT": -6},
    "America/Chicago": {"CDT": -5},
    "America/New_York": {"EST": -5, "EDT": -4},
    "America/Halifax": {"ADT": -3},
    "America/St_Johns": {"NST": -3.5, "NDT": -2.5},
    "America/Sao_Paulo": {"BRT": -3},
    "Europe/Lisbon": {"WET": 0, "WEST": 1},
    "Europe/Berlin": {"CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2},
    "Europe/Athens": {"EET": 2, "EEST": 3},
    "Europe/Moscow": {"MSK": 3},
    "Africa/Lagos": {"WAT": 1},
    "Africa/Maputo": {"CAT": 2},
    "Africa/Johannesburg": {"SAST": 2},
    "Africa/Nairobi": {"EAT": 3},
    "Asia/Karachi": {"PKT": 5},
    "Asia/Kathmandu": {"NPT": 5.75},
    "Asia/Bangkok": {"ICT": 7},
    "Asia/Jakarta": {"WIB": 7},
    "Asia/Hong_Kong": {"HKT": 8},
    "Asia/Singapore": {"SGT": 8},
    "Asia/Tokyo": {"JST": 9},
    "Asia/Seoul": {"KST": 9},
    "Australia/Perth": {"AWST": 8},
    "Australia/Adelaide": {"ACST": 9.5, "ACDT": 10.5},
    "Australia/Sydney": {"AEST": 10, "AEDT": 11},
    "Pacific/Auckland": {"NZST": 12, "NZDT": 13},
}
MEANINGS = {name: (place, hours) for place, names in ABBREVIATIONS.items() for name, hours in names.items()}
ALL_YEAR = {"PT": "America/Los_Angeles", "MT": "America/Denver", "CT": "America/Chicago", "ET": "America/New_York"}

CLOCK = re.compile(r"(?:\d:\d\d(?::\d\d(?:[.,]\d+)?)?|T\d{4,6}|\dh\d\d)(?:\s*[ap]\.?m\b\.?)?|\d\s*[ap]\.?m\b\.?", re.I)
OFFSET = re.compile(r"(?<![\w/])(?:(?:UTC?|GMT)\s*([+-])\s*|([+-]))(\d\d?)(?::?([0-5]\d))?(?![\w:./-])", re.I)
WORD = re.compile(r"[a-z]+(?:/[a-z][\w+-]*)*", re.I)
CALENDAR = parser.parserinfo()


class BadTime(ClinicError, ValueError):  # nbgrader expects a ValueError
    pass


class UnknownZone(BadTime):
    def __init__(self, word: str, clock: datetime) -> None:
        super().__init__(
            f"{word!r} does not name one time zone. Give a place, such as Asia/Kolkata, or an offset, such as +05:30."
        )
        self.clock = clock


def read_due_date(text: str, utc_by_default: bool = False) -> datetime:
    """Reads a time that a person typed. With `utc_by_default`, no zone means UTC and no clock 00:00, as in nbgrader."""
    clock, offsets, words = _split(text, needs_clock=not utc_by_default)
    if not (offsets or words or utc_by_default):
        raise BadTime(f"{text!r} has no time zone. Add one, as in {EXAMPLE}.")
    for word in (word.upper() for word in words if word.upper() in MEANINGS and len(offsets + words) == 1):
        place, hours = MEANINGS[word]
        local = [clock.replace(tzinfo=ZoneInfo(place), fold=fold) for fold in (0, 1)]
        if timedelta(hours=hours) not in {time.utcoffset() for time in local}:  # people say PST all year
            raise BadTime(
                f"On {clock:%Y-%m-%d}, {place} is on {local[0]:%Z}, not {word}. "
                f"Write {place} for the time on its clocks, or {timezone(timedelta(hours=hours))} for {word}."
            )
    return _in_zone(text, clock, offsets, words)


def read_timestamp(text: str, home: str = "UTC") -> datetime:
    """Reads a time that a program wrote. No zone means UTC. The zone `home` explains its own abbreviations."""
    clock, offsets, words = _split(text, needs_clock=False)
    if not offsets and (place := _place(home)):
        for local in (clock.replace(tzinfo=place, fold=fold) for fold in (0, 1)):
            if words == [local.tzname()]:
                return local
    return _in_zone(text, clock, offsets, words)


def in_utc(time: datetime) -> datetime:
    """Converts a time to UTC without a zone, which is how the gradebook stores times."""
    return time.astimezone(UTC).replace(tzinfo=None)


def _split(text: str, needs_clock: bool) -> tuple[datetime, list[timedelta], list[str]]:
    """Splits text into the date and time of day, the offsets, and the words that are no part of a date."""
    rest = re.sub("[−–‑]", "-", unicodedata.normalize("NFKC", text))
    rest = re.sub(r"(?i)\b(12(:00)? )?noon\b", "12:00", rest)
    rest = CLOCK.sub(r"\g<0> ", re.sub(r"[()\[\]]", " ", rest), count=1)
    offsets = [
        timedelta(hours=int(hours), minutes=int(minutes or 0)) * (-1 if "-" in signs else 1)
        for *signs, hours, minutes in OFFSET.findall(rest)
    ]
    rest = OFFSET.sub(" ", rest)
    known = (CALENDAR.jump, CALENDAR.weekday, CALENDAR.month, CALENDAR.ampm, CALENDAR.hms)
    words = [word for word in WORD.findall(rest) if all(kind(word) is None or kind(word) is False for kind in known)]
    rest = WORD.sub(lambda word: " " if word[0] in words else word[0], rest).strip(" ,\n")
    if not CLOCK.search(rest) and needs_clock:
        raise BadTime(f"{text!r} has no time of day in hours and minutes. Write it as in {EXAMPLE}.")
    if any(not timedelta(hours=-12) <= offset <= timedelta(hours=14) for offset in offsets):
        raise BadTime(f"No place has the offset in {text!r}. Offsets run from -12:00 to +14:00.")
    return _date_and_clock(text, rest), offsets, words


def _date_and_clock(text: str, rest: str) -> datetime:
    unreadable = BadTime(f"{text[:80]!r} is not a whole date and time. Write it as in {EXAMPLE}.")
    if re.fullmatch(r"2\d{3}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d{6})?", rest):  # an exchange's; dateutil is slow
        with suppress(ValueError):
            return datetime.fromisoformat(rest)
    year_first = re.search(r"(?<![\d:.])\d{4}[-/.](\d\d?)[-/.]\d|\b\d{8}", rest)
    try:
        # dateutil takes what is missing from the default, so two defaults show whether anything is.
        clock, other = (parser.parse(rest, default=datetime(2000 + 4 * n, 1 + 2 * n, 1 + n)) for n in (0, 1))
        swapped = clock if year_first else parser.parse(rest, dayfirst=True)
    except (ValueError, OverflowError):
        raise unreadable from None
    if clock != other or clock.tzinfo or str(clock.year) not in rest or not 1970 <= clock.year < 9999:
        raise unreadable
    if year_first and int(year_first[1] or clock.month) != clock.month:
        raise unreadable
    if swapped != clock:
        raise BadTime(f"{text!r} could be {clock:%d %B} or {swapped:%d %B}. Put the year first, as in {EXAMPLE}.")
    if {CALENDAR.weekday(word) for word in WORD.findall(rest)} - {None, clock.weekday()}:
        raise BadTime(f"{clock:%Y-%m-%d} is a {clock:%A}, but {text!r} names another day. Correct one of the two.")
    return cast(datetime, clock)


def _in_zone(text: str, clock: datetime, offsets: list[timedelta], words: list[str]) -> datetime:
    """Adds the zone to a time. If the text names its zone twice, as in "-0500 (EST)", the two must agree."""
    choices = [{offset} for offset in offsets]
    for word in words:
        if word.upper() in MEANINGS:
            choices.append({timedelta(hours=MEANINGS[word.upper()][1])})
        elif place := _place(ALL_YEAR.get(word.upper(), word)):
            before, after = (clock.replace(tzinfo=place, fold=fold).utcoffset() or timedelta() for fold in (0, 1))
            if before < after:
                raise BadTime(f"The clocks of {place} skip {clock:%H:%M on %Y-%m-%d}. Choose another time.")
            choices.append({before, after})
        elif not (offsets and re.fullmatch("[A-Z]{2,4}T", word)):
            raise UnknownZone(word, clock)
    agreed = sorted(set.intersection(*choices)) if choices else [timedelta()]
    if not agreed:
        raise BadTime(f"{text!r} names two time zones that differ. Keep one.")
    if len(agreed) > 1:
        either = " or ".join(str(timezone(offset)) for offset in reversed(agreed))
        raise BadTime(f"{text!r} comes twice, as the clocks go back. Give its offset: {either}.")
    return clock.replace(tzinfo=timezone(agreed[0]))


def _place(name: str) -> ZoneInfo | None:
    key = _places().get(name.lower())
    return ZoneInfo(key) if key else None


@cache
def _places() -> dict[str, str]:
    return {key.lower(): key for key in available_timezones() - {"localtime", "Factory"}}
