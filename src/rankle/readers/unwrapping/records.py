"""Logs that are stored as records: JSON lines and documents, notebooks, CSV and logfmt."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from rankle.readers.times import time_of

_TEXTS = ("log", "line", "message", "msg", "textpayload", "text", "body", "content", "event", "raw")
_TIMES = ("time", "timestamp", "ts", "date", "asctime", "datetime", "realtime_timestamp")
_HOSTS = ("host", "hostname", "node", "nodename", "node_name")
_STREAMS = ("pod", "pod_name", "container", "container_name", "logstreamname", "logstream")
_RANKS = ("rank", "global_rank", "world_rank")
_MEMBER = re.compile(rf'(?i)(?:"[@_]?({"|".join(_TEXTS)})": ?|\b(?:msg|message|line|log)=)"')
_STRING = re.compile(r'(?:[^"\\]|\\.)*')
_DEEPEST = 12

Leaves = dict[tuple[str, ...], Any]


@dataclass(frozen=True)
class Record:
    text: str
    """One line or several."""
    when: str = ""
    host: str = ""
    stream: str = ""
    rank: int | None = None


class Records:
    """Decodes one source's lines, and learns which field holds the text if its name is new."""

    def __init__(self) -> None:
        self._field: tuple[str, ...] = ()

    def decode(self, line: str) -> Record:
        """A line that is no record stands for itself."""
        start = line.find('{"')
        if start >= 0 and (record := self._from_json(line[start:].rstrip(", "))):
            inner = self.decode(record.text) if record.text.startswith('{"') else record
            # What stands before the record, such as a pod's name, goes for each of its lines.
            text = "\n".join(line[:start] + each for each in _lines(inner.text))
            rank = record.rank if inner.rank is None else inner.rank
            return Record(text, record.when or inner.when, record.host, record.stream, rank)
        member = _MEMBER.search(line, 0, 400)
        if member and re.match(r'\s*[\[{]?\s*"|\w+=', line):
            return Record("\n".join(_lines(_unescaped(line[member.end() :]))))
        return Record(line)

    def _from_json(self, text: str) -> Record | None:
        try:
            return self.of(msgspec.json.decode(text))
        except (msgspec.DecodeError, RecursionError):
            return None

    def of(self, value: object) -> Record | None:
        leaves = dict(_leaves(value, ()))
        texts = {path: leaf for path, leaf in leaves.items() if isinstance(leaf, str)}
        field = _named(texts, _TEXTS) or (self._field if self._field in texts else None)
        if field is None:
            field = max(texts, key=lambda path: texts[path].count(" "), default=())
            if texts.get(field, "").count(" ") < 2:
                return None
            self._field = field
        # A logger keeps a traceback in a field of its own.
        more = (text for path, text in texts.items() if path != field and '\n  File "' in text)
        when, host, rank = (leaves.get(_named(leaves, n) or ()) for n in (_TIMES, _HOSTS, _RANKS))
        return Record(
            "\n".join([texts[field].removesuffix("\n"), *more]),
            time_of(when or ""),
            host if isinstance(host, str) else "",
            " ".join(text for path, text in texts.items() if path[-1] in _STREAMS),
            int(str(rank)) if re.fullmatch(r"\d{1,7}", str(rank), re.ASCII) else None,
        )


def _lines(text: str) -> list[str]:
    return re.split(r"\r*\n|\r", text.removesuffix("\n").rstrip("\r"))


def _unescaped(rest: str) -> str:
    """Up to the closing quote, or to the end of a line that was cut."""
    body = match[0] if (match := _STRING.match(rest)) else ""
    try:
        return str(json.loads(f'"{body}"', strict=False))
    except ValueError:
        return body


def _leaves(value: object, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], object]]:
    if isinstance(value, dict) and len(path) < _DEEPEST:
        for key, item in value.items():
            yield from _leaves(item, (*path, str(key).lower().rpartition(".")[2].lstrip("@_")))
    elif path and isinstance(value, str | int | float):
        yield path, value


def _named(leaves: Leaves, names: tuple[str, ...]) -> tuple[str, ...] | None:
    known = (path for path in leaves if path[-1] in names)
    return min(known, key=lambda path: (names.index(path[-1]), len(path)), default=None)


def as_json_lines(data: bytes) -> bytes | None:
    """A whole document's records, one to a line. None if it is no such document."""
    text = data.decode(errors="replace")
    try:
        if text.lstrip()[:1] in ("{", "["):
            document = json.loads(text, strict=False)
            # An object that says what kind it is describes something, and holds no log.
            is_log = not (isinstance(document, dict) and "kind" in document)
            records = list(_records_in(document, 0)) if is_log else []
        else:
            records = _rows(text)
    except (ValueError, RecursionError, csv.Error):
        return None
    return b"".join(json.dumps(each).encode() + b"\n" for each in records) or None


def _rows(text: str) -> list[Mapping[str, object]]:
    names = {name.strip('"@_ \r').lower() for name in text.partition("\n")[0].split(",")}
    if names.isdisjoint(_TEXTS) or names.isdisjoint(_TIMES):
        return []
    return list(csv.DictReader(io.StringIO(text, newline="")))


def _records_in(value: object, depth: int) -> Iterator[Mapping[str, object]]:
    if depth > _DEEPEST:
        return
    if isinstance(value, list):
        for item in value:
            yield from _records_in(item, depth + 1)
    elif not isinstance(value, dict):
        return
    elif "output_type" in value:
        # A notebook's stream keeps its line ends, and its traceback has none.
        for name, end in (("text", ""), ("traceback", "\n")):
            if lines := value.get(name):
                yield {"log": end.join(map(str, lines)) if isinstance(lines, list) else lines}
    elif isinstance(labels := value.get("stream"), dict) and isinstance(value.get("values"), list):
        pairs = (each for each in value["values"] if isinstance(each, list) and len(each) > 1)
        yield from ({"labels": labels, "time": each[0], "log": each[1]} for each in pairs)
    elif isinstance(value.get("field"), str) and "value" in value:
        yield {value["field"]: value["value"]}
    elif inner := [r for item in value.values() for r in _in_lists(item, depth + 1)]:
        yield from inner
    elif _named(dict(_leaves(value, ())), _TEXTS):
        yield value


def _in_lists(value: object, depth: int) -> Iterator[Mapping[str, object]]:
    if isinstance(value, list):
        yield from _records_in(value, depth)
    elif isinstance(value, dict) and depth <= _DEEPEST:
        for item in value.values():
            yield from _in_lists(item, depth + 1)
