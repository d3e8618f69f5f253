"""What a column of text means: numbers, dates or labels. It is decided on all rows, never a sample.

A column that is mostly numbers or dates is never read as labels: its odd cell is named instead.
"""

import warnings
from dataclasses import dataclass
from typing import Any

from .source import Reading

MISSING = ("", "na", "n/a", "n.a.", "nan", "null", "<na>", "nat", "#n/a", "#na")
NO_NUMBER = ("none", "missing", "nd", "-", "--", "–", "—", "?", ".")
SPREADSHEET_ERRORS = ("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
SENTINELS = (-999, -999.9, -9999, -9999.9, -99999)

NUMBER = {
    mark: rf"[+-]?((\d+|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][+-]?\d+)?|[+-]?(?i:inf|infinity)"
    for mark, group in (".,", ",.")
}
LIKE_A_NUMBER = r"[(<>≤≥~$€£ +-]*[.,]?\pN[\pN.,:' ]*([eEdD][+-]?\d+)?[)-]? ?([%°$€£/\pL]\S{0,5})?"
LIKE_A_DATE = (
    r"(\d{1,4}[-/. ](\d\d?|\pL{3,9})[-/. ]+\d{1,4}|\pL{3,9}\.? \d\d?,? \d{4}|\d{4}-\d\d)([T ,].*)?"
)
CODE = r"\+\d+|0\d+|\d{16,}"  # digits that would not survive as a number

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


def _listed(texts: Any) -> str:
    return f"[{', '.join(map(quoted, texts))}]"


@dataclass(frozen=True)
class Meaning:
    """SQL for a column's values; or why it has none."""

    sql: str
    fault: str | None = None
    warning: str | None = None
    is_code: bool = False
    is_empty: bool = False

    def checked(self) -> str:
        if self.fault:
            raise ValueError(self.fault)
        if self.warning:
            warnings.warn(self.warning, stacklevel=2)
        return self.sql


class Column:
    """A column of the DuckDB table ``cells``, whose ``number`` counts the data rows from 1."""

    def __init__(self, database: Any, key: str, name: str, reading: Reading) -> None:
        self._database, self._name, self._reading = database, name, reading
        self._text = rf"trim(replace(replace({key}, chr(160), ' '), chr(8239), ' '), E' \t')"
        marks = [mark.lower() for mark in reading.missing]
        self._value = self._without([*MISSING, *NO_NUMBER, *SPREADSHEET_ERRORS, *marks])
        self._label = self._without([*(("",) if name in reading.categories else MISSING), *marks])
        point, comma = (f"count_if({self._is_number(mark)})" for mark in NUMBER)
        self._present, self._whole, self._codes, *fitting = self._ask(
            f"count(v), count_if(regexp_full_match(v, '[+-]?\\d+')), "
            f"count_if(regexp_full_match(v, {quoted(CODE)})), {point}, {comma}"
        )
        self._numbers = dict(zip(NUMBER, fitting, strict=True))
        self._marks = [mark for mark in NUMBER if (self._numbers[mark] or 0) == self._present]

    @property
    def decimal(self) -> str | None:
        """The decimal mark, if this column proves it."""
        return self._marks[0] if len(self._marks) == 1 else None

    def meaning(self, decimal: str | None, doubtful: str) -> Meaning:
        """``decimal`` is the file's mark. With none, what matches ``doubtful`` is refused."""
        if self._name in self._reading.categories:
            return self._labels()
        if not self._present:
            return Meaning("NULL::DOUBLE", is_empty=True)
        if (given := self._reading.date_format) and self._all(self._date([given])):
            return self._as(self._date([given]))
        if self._marks:
            return self._as_numbers(self._reading.decimal or self.decimal or decimal, doubtful)
        truth = "CASE lower(v) WHEN 'true' THEN true WHEN 'false' THEN false END"
        if self._all(truth):
            return self._as(truth)
        if self._mostly(LIKE_A_DATE):
            return self._as_dates()
        if self._mostly(f"{LIKE_A_NUMBER}|{NUMBER['.']}"):
            return self._not_numbers(max(NUMBER, key=self._numbers.__getitem__))
        return self._labels()

    def _as_numbers(self, mark: str | None, doubtful: str) -> Meaning:
        in_doubt = f"regexp_matches(v, {quoted(doubtful)})"
        if mark is None and self._ask(f"count_if({in_doubt})")[0]:
            return self._fault(
                in_doubt,
                "where the mark may be for decimals or for thousands. Say which character is the "
                "decimal mark, with --decimal . or --decimal ,",
            )
        mark = mark or "."
        if mark not in self._marks:
            return self._not_numbers(mark)
        grouping = "., '’".replace(mark, "")
        plain = f"translate(v, {quoted(f'{mark}−{grouping}')}, '.-')"
        kind = "BIGINT" if self._whole == self._present and not self._codes else "DOUBLE"
        number = f"{plain}::{kind}"
        warning = None
        if (least := self._ask(f"min({number})")[0]) in SENTINELS:
            warning = (
                f"Column {self._name!r} holds {least:g}, which is taken as a number. "
                f"If it marks missing values, add --missing={least:g}."
            )
        return Meaning(self._on_value(number), warning=warning, is_code=bool(self._codes))

    def _not_numbers(self, mark: str) -> Meaning:
        return self._fault(
            f"NOT {self._is_number(mark)}",
            "which is not a plain number. Correct it, or name it with --missing. If the column "
            f"holds labels, add --categories {self._name}; to leave it out, --drop {self._name}.",
        )

    def _as_dates(self) -> Meaning:
        iso = "try_cast(v AS TIMESTAMPTZ)::TIMESTAMP"
        readings = {"ISO": rf"CASE WHEN regexp_matches(v, '^\d{{4}}\D') THEN {iso} END"}
        for order, dates in _DATES.items():
            date = self._date([date + time for time in _TIMES for date in dates])
            readings[order] = rf"CASE WHEN regexp_matches(v, '\d{{4}}') THEN {date} END"
        remedy = "Give the spelling, such as --date-format %d/%m/%Y or %m/%d/%Y."
        for order, date in readings.items():
            if not self._all(date):
                continue
            rival = readings["month first"]
            if order == "day first" and self._all(rival):
                differs = f"{date} != {rival}"
                if self._ask(f"count_if({differs})")[0]:
                    return self._fault(differs, f"where day or month may come first. {remedy}")
            return self._as(date)
        best = max(readings.values(), key=lambda date: self._ask(f"count({date})")[0])
        return self._fault(f"({best}) IS NULL", f"which is not a date like the others. {remedy}")

    def _labels(self) -> Meaning:
        # The apostrophe is what keeps a spreadsheet from running a label as a formula.
        label = rf"regexp_replace(nfc_normalize({self._label}), '^''([=+@-])', '\1')"
        alike = first_row(
            self._database,
            f"SELECT min(v), max(v) FROM (SELECT {label} AS v FROM cells) "
            "GROUP BY rtrim(lower(v), '.') HAVING min(v) != max(v) ORDER BY 1 LIMIT 1",
        )
        warning = None
        if alike:
            warning = f"{alike[0]!r} and {alike[1]!r} are different labels in {self._name!r}."
        elif self._ask(f"count_if({self._text} = 'NA' AND {self._label} IS NULL)")[0]:
            warning = (
                f"'NA' in column {self._name!r} is taken as missing. "
                f"If it is a label, add --categories {self._name}."
            )
        return Meaning(label, warning=warning)

    def _fault(self, condition: str, complaint: str) -> Meaning:
        found = f"FILTER (v IS NOT NULL AND {condition})"
        row, value = self._ask(f"min(number) {found}, arg_min(v, number) {found}")
        fault = f"Column {self._name!r} has {value!r} in data row {row:,}, {complaint}"
        return Meaning(self._text, fault)

    def _without(self, marks: list[str]) -> str:
        return f"CASE WHEN lower({self._text}) NOT IN {_listed(marks)} THEN {self._text} END"

    def _as(self, sql: str) -> Meaning:
        return Meaning(self._on_value(sql))

    def _on_value(self, sql: str) -> str:
        """``sql``, which speaks of ``v``, as an expression on the table."""
        return f"list_transform([{self._value}], lambda v: {sql})[1]"

    def _all(self, sql: str) -> bool:
        query = f"SELECT 1 FROM {self._rows} WHERE v IS NOT NULL AND ({sql}) IS NULL LIMIT 1"
        return first_row(self._database, query) is None

    def _mostly(self, pattern: str) -> bool:
        like = f"FILTER (regexp_full_match(replace(v, '−', '-'), {quoted(pattern)}))"
        rows, kinds, all_kinds = self._ask(
            f"count(v) {like}, approx_count_distinct(v) {like}, approx_count_distinct(v)"
        )
        return 2 * rows >= self._present or 2 * kinds > all_kinds

    def _ask(self, aggregates: str) -> Any:
        return first_row(self._database, f"SELECT {aggregates} FROM {self._rows}")

    @property
    def _rows(self) -> str:
        return f"(SELECT *, {self._value} AS v FROM cells)"

    @staticmethod
    def _is_number(mark: str) -> str:
        return f"regexp_full_match(replace(v, '−', '-'), {quoted(NUMBER[mark])})"

    @staticmethod
    def _date(formats: list[str]) -> str:
        return f"try_strptime(v, {_listed(formats)})::TIMESTAMP"
