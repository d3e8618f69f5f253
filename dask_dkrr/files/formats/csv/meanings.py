"""What a column of text means: numbers, dates or labels. It is decided on all rows, never a sample.

A column that is mostly numbers or dates is never read as labels: its odd cell is named instead.
"""

import re
import warnings
from dataclasses import dataclass, replace
from typing import Any

from ....tables.placeholders import PLACEHOLDERS
from ...source import Reading

MISSING = ("", "na", "n/a", "n.a.", "nan", "null", "<na>", "nat", "#n/a", "#na")
NO_NUMBER = ("none", "missing", "nd", "-", "--", "–", "—", "?", ".")
SPREADSHEET_ERRORS = ("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
NETCDF_FILLS = ("9.96921e+36", "9.96921e36", "9.969209968386869e+36")
NO_VALUE = (*MISSING, *NO_NUMBER, *SPREADSHEET_ERRORS, *NETCDF_FILLS)
# Without those that honest columns often hold, as a longitude or a pressure.
SENTINELS = tuple(value for value in PLACEHOLDERS if value not in (-99.9, 999.9, 9999.9))
IN_SENTINELS = ("-99", "-3276", "e", "E")  # one of these is in the text of each

GROUPING = " \xa0\u202f'’"
WHOLE = r"[+-]?\d+"
NUMBER = {
    mark: rf"[+−-]?((\d+|[1-9]\d{{0,2}}([{other}{GROUPING}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][+-]?\d+)?|[+-]?(?i:inf|infinity)"
    for mark, other in ((".", ","), (",", "."))
}
LIKE_A_NUMBER = (
    rf"[(<>≤≥~$€£ +−-]*[.,]?\pN[\pN.,:{GROUPING}]*([eEdD][+-]?\d+)?[)-]? ?([%°$€£/\pL]\S{{0,5}})?"
)
LIKE_A_DATE = (
    r"(\d{1,4}[-/. ](\d\d?|\pL{3,9})[-/. ]+\d{1,4}|\pL{3,9}\.? \d\d?,? \d{4}|\d{4}-\d\d)([T ,].*)?"
)
LIKE_A_VALUE = r"[+−-]?[.,]?\d"  # how numbers and dates start
CODE = r"\+\d+|0\d+|\d{16,}"  # digits that would not survive as a number
TRUTH = "CASE lower(v) WHEN 'true' THEN true WHEN 'false' THEN false END"
# DuckDB reads an abbreviation as some region's zone: BST as Bangladesh's, PST as PDT in summer.
# These have one meaning; hours east of Greenwich.
ZONES = {"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
ZONES |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10}
ZONES |= {"JST": 9, "KST": 9, "AWST": 8, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
_ZONE = r":\d\d(?:\.\d+)?(?: ?[AaPp][Mm])? ?([A-Za-z]{3,5})(?: \d{4})?$"
_ABBREVIATION = f"regexp_extract(v, '{_ZONE}', 1)"
_OFFSETS = " ".join(f"WHEN '{zone}' THEN '{hours:+03}:00'" for zone, hours in ZONES.items())
_OFFSET = f"CASE upper({_ABBREVIATION}) {_OFFSETS} END"
_WITH_OFFSET = f"coalesce(replace(v, {_ABBREVIATION}, {_OFFSET}), v)"
_ISO_OFFSET = rf"regexp_replace({_WITH_OFFSET}, ' ([+-]\d\d(:?\d\d)?|Z)$', '\1')"
ISO_DATE = (
    r"CASE WHEN regexp_full_match(v, '\d{4}-\d\d-\d\d([T ][\d:.]+Z?)?') "
    "THEN try_cast(v AS TIMESTAMP) "
    r"WHEN regexp_matches(v, '^\d{4}\D') THEN "
    f"try_cast({_ISO_OFFSET} AS TIMESTAMPTZ)::TIMESTAMP END"
)

_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_DATES = {
    "day first": ("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"),
    "month first": ("%m/%d/%Y", "%m-%d-%Y"),
    "named": ("%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
    "year first": ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m"),
}


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def first_row(database: Any, query: str) -> Any:
    return next(iter(database.sql(query).fetchall()), None)


@dataclass(frozen=True)
class Meaning:
    """SQL for a column's values; or why it has none."""

    sql: str
    fault: str | None = None
    warning: str | None = None
    is_code: bool = False
    is_empty: bool = False
    in_unknown_zone: bool = False

    def checked(self) -> str:
        if self.fault:
            raise ValueError(self.fault)
        if self.warning:
            warnings.warn(self.warning, stacklevel=2)
        return self.sql


class Column:
    """A column of the DuckDB table ``cells``, whose ``number`` counts the data rows from 1.

    SQL here speaks of ``v``, the cell without spaces, or NULL if it is missing. Most questions are
    searches for a counterexample, so a wrong guess costs next to nothing.
    """

    def __init__(self, database: Any, key: str, name: str, reading: Reading) -> None:
        self._database, self._key, self._name, self._reading = database, key, name, reading
        marks = [mark.lower() for mark in reading.missing]
        # A cast tells plain numbers far sooner than a pattern does. Fill values lie beyond 1e30.
        tests = [f"NOT contains({key}, '{sign}')" for sign in (" ", "_", "+-")]
        tests += [f"lower({key}) != {quoted(mark)}" for mark in marks]
        self._plain = f"abs(try_cast({key} AS DOUBLE)) < 1e30 AND {' AND '.join(tests)}"
        unusual = self._without([*NO_VALUE, *marks])
        self._value = f"CASE WHEN {self._plain} THEN {key} ELSE {unusual} END"
        levels = {level.lower() for level in reading.levels.get(name, ())}
        blanks = [""] if name in reading.categories else [m for m in MISSING if m not in levels]
        self._label = self._without([*blanks, *marks])
        self._whole = not self._find(f"NOT {_matches(WHOLE)}")
        self._marks = [mark for mark in NUMBER if self._whole or not self._first_odd(mark)]

    @property
    def decimal(self) -> str | None:
        """The decimal mark, if this column proves it."""
        return self._marks[0] if len(self._marks) == 1 else None

    def meaning(self, decimal: str | None, doubtful: str) -> Meaning:
        """``decimal`` is the file's mark. With none, what matches ``doubtful`` is refused."""
        levels = self._reading.levels.get(self._name, ())
        # Levels that are plain whole numbers match by value: 1.0 is the level 1.
        spelled = levels and not (
            self._marks and all(re.fullmatch(r"0|-?[1-9]\d*", x) for x in levels)
        )
        if spelled or self._name in self._reading.categories:
            return self._as_labels()
        if not self._find("true"):
            return Meaning("NULL::DOUBLE", is_empty=True)
        unknown = f"{_ABBREVIATION} != '' AND {_OFFSET} IS NULL AND {_matches(LIKE_A_DATE)}"
        if not self._marks and (found := self._find(unknown, f"contains({self._key}, ':')")):
            complaint = (
                "whose zone is unknown or has several meanings. Write it as an offset, such as "
                f"+01:00, or as a place, such as Europe/London; or add --drop {self._name}."
            )
            return replace(self._fault(found, complaint), in_unknown_zone=True)
        if given := self._reading.date_format:
            date = _date([given])
            if "%Z" in given:
                date = f"coalesce({_date([given.replace('%Z', '%z')], _WITH_OFFSET)}, {date})"
            if self._fits(date):
                return self._as(date)
        if self._marks:
            return self._as_numbers(self._reading.decimal or self.decimal or decimal, doubtful)
        for sql in TRUTH, ISO_DATE:
            if self._fits(sql):
                return self._as(sql)
        if self._mostly(LIKE_A_DATE):
            return self._as_dates()
        if self._mostly(f"{LIKE_A_NUMBER}|{NUMBER['.']}"):
            return self._not_numbers(max(NUMBER, key=lambda mark: self._count(_is_number(mark))[0]))
        return self._as_labels()

    def _as_numbers(self, mark: str | None, doubtful: str) -> Meaning:
        if not (mark or self._whole) and (found := self._find(_matches(f".*{doubtful}.*"))):
            return self._fault(
                found,
                "where the mark may be for decimals or for thousands. Say which character is the "
                "decimal mark, with --decimal . or --decimal ,",
            )
        mark = mark or "."
        if mark not in self._marks:
            return self._not_numbers(mark)
        is_code = self._whole and bool(self._find(_matches(CODE)))
        kind = "BIGINT" if self._whole and not is_code else "DOUBLE"
        number = self._unless_missing(_number("v", mark, kind), mark)
        warning = None
        suspects = " OR ".join(f"contains({self._key}, '{sign}')" for sign in IN_SENTINELS)
        if found := self._find(f"{number} IN {SENTINELS}", suspects):
            warning = (
                f"Column {self._name!r} holds {found[1]}, which is taken as a number. "
                f"If it marks missing values, add --missing={found[1]}."
            )
        return replace(self._as(number), warning=warning, is_code=is_code)

    def _unless_missing(self, number: str, mark: str) -> str:
        """A number given as missing counts by its value: -999 is also -999.00."""
        for text in self._reading.missing:
            if marks := [each for each in (mark, ".") if re.fullmatch(NUMBER[each], text)]:
                value = _number(quoted(text), marks[0], "DOUBLE")
                number = f"list_transform([{number}], lambda x: nullif(x, {value}))[1]"
        return number

    def _not_numbers(self, mark: str) -> Meaning:
        return self._fault(
            self._first_odd(mark),
            "which is not a plain number. Correct it, or name it with --missing. If the column "
            f"holds labels, add --categories {self._name}; to leave it out, --drop {self._name}.",
        )

    def _as_dates(self) -> Meaning:
        readings = {"ISO": ISO_DATE}
        for order, dates in _DATES.items():
            date = _date([date + time for time in _TIMES for date in dates])
            readings[order] = rf"CASE WHEN regexp_matches(v, '\d{{4}}') THEN {date} END"
        remedy = "Give the spelling, such as --date-format %d/%m/%Y or %m/%d/%Y."
        for order, date in readings.items():
            if not self._fits(date):
                continue
            rival = readings["month first"]
            in_doubt = order == "day first" and self._fits(rival)
            if in_doubt and (found := self._find(f"{date} != {rival}")):
                return self._fault(found, f"where day or month may come first. {remedy}")
            return self._as(date)
        # The reading that holds for longest is the one that was meant.
        found = max(self._find(f"({date}) IS NULL") for date in readings.values())
        return self._fault(found, f"which is not a date like the others. {remedy}")

    def _as_labels(self) -> Meaning:
        label = f"nfc_normalize(replace({self._label}, chr(160), ' '))"
        # The apostrophe is what keeps a spreadsheet from running a label as a formula.
        label = rf"regexp_replace({label}, '^''([=+@-])', '\1')"
        levels = f"(SELECT {label} AS v, trim({self._key}) AS cell FROM {self._distinct})"
        warning = None
        if alike := first_row(
            self._database,
            f"SELECT min(v), max(v) FROM {levels} GROUP BY rtrim(lower(v), '.') "
            "HAVING min(v) != max(v) ORDER BY 1 LIMIT 1",
        ):
            warning = f"{alike[0]!r} and {alike[1]!r} are different labels in {self._name!r}."
        elif first_row(self._database, f"FROM {levels} WHERE cell = 'NA' AND v IS NULL"):
            warning = (
                f"'NA' in column {self._name!r} is taken as missing. "
                f"If it is a label, add --categories {self._name}."
            )
        return Meaning(label, warning=warning)

    def _as(self, sql: str) -> Meaning:
        return Meaning(f"list_transform([{self._value}], lambda v: {sql})[1]")

    def _fault(self, found: tuple[int, str], complaint: str) -> Meaning:
        row, value = found
        return Meaning("", f"Column {self._name!r} has {value!r} in data row {row:,}, {complaint}")

    def _without(self, marks: list[str]) -> str:
        cell = f"trim({self._key})"
        absent = quoted(f"(?i){'|'.join(map(re.escape, marks))}")
        return f"CASE WHEN NOT regexp_full_match({cell}, {absent}) THEN {cell} END"

    def _find(self, condition: str, among: str = "true") -> Any:
        """The number and the value of the first row that has a value and meets the condition."""
        rows = f"(SELECT number, {self._value} AS v FROM cells WHERE {among})"
        # Through a lambda, so that the value is worked out once.
        query = f"FROM {rows} WHERE list_transform([v], lambda v: v IS NOT NULL AND {condition})[1]"
        return first_row(self._database, f"{query} LIMIT 1")

    def _first_odd(self, mark: str) -> Any:
        """The first row whose value is no number with this decimal mark."""
        among = f"({self._plain}) IS NOT TRUE" if mark == "." else "true"
        return self._find(f"NOT {_is_number(mark)}", among)

    def _fits(self, sql: str) -> bool:
        return not self._find(f"({sql}) IS NULL")

    def _mostly(self, pattern: str) -> bool:
        """Whether the pattern fits half of the rows, or most of the different values."""
        rows, values = self._count(_matches(pattern))
        return rows >= 0.5 or values > 0.5

    def _count(self, condition: str) -> Any:
        """The share of rows, and of different values, that meet the condition."""
        values = f"(SELECT {self._value} AS v, n FROM {self._distinct})"
        met = f"(SELECT ({condition})::INT AS met, n FROM {values} WHERE v IS NOT NULL)"
        return first_row(self._database, f"SELECT sum(met * n) / sum(n), avg(met) FROM {met}")

    @property
    def _distinct(self) -> str:
        return f"(SELECT {self._key}, count(*) AS n FROM cells GROUP BY ALL)"


def _matches(pattern: str) -> str:
    return f"regexp_full_match(v, {quoted(pattern)})"


def _is_number(mark: str) -> str:
    return _matches(NUMBER[mark])


def _number(text: str, mark: str, kind: str) -> str:
    simple = text if mark == "." else f"replace(replace({text}, '.', ''), ',', '.')"
    plain = f"translate({text}, {quoted(mark + '−' + ('.,' + GROUPING).replace(mark, ''))}, '.-')"
    return f"coalesce(try_cast({simple} AS {kind}), {plain}::{kind})"


def _date(formats: list[str], text: str = "v") -> str:
    return f"try_strptime({text}, [{', '.join(map(quoted, formats))}])::TIMESTAMP"
