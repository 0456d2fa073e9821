"""Mends what only a whole, small text shows: broken lines, and the newest line first."""

import re
from collections import Counter
from itertools import pairwise

from rankle.model.times import seconds_between
from rankle.readers.times import time_in
from rankle.readers.unwrapping.records import Records

_USUAL_WIDTHS = range(60, 241)
_PARTIAL = re.compile(r"(\S+ std(?:out|err)) ([PF]) ?(.*)")
_BEGINS = re.compile(
    r"\s*(?:File \"|Traceback |what\(\)|terminate called|```|[#>$=*]|--|\[?[IWEF]\d{3,4} |\d+[-:] "
    r"|\[[A-Za-z]+ ?\d+\]|\[?\d{4}-|\[ *\d+\.\d+\]|\(\S+ pid=|[\w.]+(?:Error|Exception)\b"
    r"|\S+:\d+:\d+ |s\w+: error|Thread |During handling|The above )"
)
_MESSAGE = re.compile(r'Error\b|\berror: |\bWARN |File( "|$)|\[?[WE]\d{3,4} \d\d:|NVRM: ')
_ERROR = re.compile(r"(?:Error: |Exception: |\bfailed\b|Warning: ).*[^:\s]\s*$")
_ESCAPED = re.compile(r"\\n|#012")
_ESCAPED_TRACEBACK = re.compile(r'(?:\\n|#012)(?:\[rank\d+\]: )?  File \\?"')
_BEFORE_PREFIX = re.compile(
    r" (?=\[rank\d+\]: |\((?:[\w=]+ ){1,2}pid=\d)|(?<!\)) (?=(?:ERROR|WARNING|INFO) \d\d-\d\d )"
)
_BETWEEN_FRAMES = re.compile(
    r'(, line \d+, in \S+) +|(?<! ) +(?=File "|Traceback \(most|[\w.]+(?:Error|Exception): )'
)
_SAMPLED = 200


def mended(paste: bytes) -> bytes:
    lines = paste.decode(errors="replace").split("\n")
    lines = [piece for line in lines for piece in _unflattened(_without_backticks(line))]
    for mend in (_oldest_first, _whole_records, _unbroken, _unwrapped, _with_continuations):
        lines = mend(lines)
    return "\n".join(lines).encode() + b"\n"


def unescaped(text: str) -> str:
    """A traceback that was printed as a string's repr, or through syslog, is on one line."""
    if "File " not in text or not _ESCAPED_TRACEBACK.search(text):
        return text
    return _ESCAPED.sub("\n", text).replace('\\"', '"').replace("\\'", "'")


def _without_backticks(line: str) -> str:
    """Markdown's marks for code within a sentence, which people put around whole logs."""
    if quoted := re.match(r"[^`]{0,80}`([\w.]+(?:Error|Exception): [^`]+)`[^`]{0,80}$", line):
        return line if re.search(r"Error|\d\d:\d\d", line[: quoted.start(1)]) else quoted[1]
    if re.match(r"`[^`]", line) and line.count("`") - line.endswith("`") == 1:
        return line.strip("`")
    return line.removesuffix("`") if line.count("`") == 1 else line


def _unflattened(line: str) -> list[str]:
    """A page that shows a paste as a paragraph has made spaces of its line ends."""
    if line.count(' File "') < 2 or _ESCAPED_TRACEBACK.search(line):
        return [line]
    pieces = _BEFORE_PREFIX.split(line)
    return pieces if pieces[2:] else _BETWEEN_FRAMES.sub(r"\1\n", line).split("\n")


def _oldest_first(lines: list[str]) -> list[str]:
    """Only a collector dates every line, and many of them export the newest first."""
    filled, records = list(filter(None, lines)), Records()
    sample = filled[:: len(filled) // _SAMPLED + 1]
    times = list(
        filter(None, (records.decode(each).when or time_in(each[:120]) for each in sample))
    )
    if len(times) < max(4, 0.9 * len(sample)):
        return lines
    steps = [seconds_between(one, other) or 0 for one, other in pairwise(times)]
    back, forth = sum(step < 0 for step in steps), sum(step > 0 for step in steps)
    if not (back or forth):
        # All within a second: a traceback's heading is never its last line.
        marks = [n for n, each in enumerate(filled) if "Traceback (most recent" in each]
        frames = [n for n, each in enumerate(filled) if re.search(r'File \\?"', each)]
        back = bool(marks and frames and frames[0] < marks[0] and frames[-1] < marks[-1])
    return lines[::-1] if back > 4 * forth else lines


def _whole_records(lines: list[str]) -> list[str]:
    """A container's runtime stores a long line in parts. Blank lines keep the numbering."""
    begun: dict[str, str] = {}
    whole = []
    for line in lines:
        if part := _PARTIAL.match(line):
            stream = part[1].partition(" ")[2]
            text = begun.pop(stream, "") + part[3]
            if part[2] == "P":
                begun[stream] = text
            line = "" if part[2] == "P" else f"{part[1]} F {text}"
        whole.append(line)
    return [*whole, *begun.values()]


def _unbroken(lines: list[str]) -> list[str]:
    """Joins lines that a terminal broke: many have its exact width, and none is wider."""
    widths = Counter(map(len, lines))
    width = max(widths)
    full = [line for line in lines if len(line) == width]
    nearly = sum(widths[width - less] for less in (1, 2, 3))
    # Rules and repeated lines of one length are no sign of it.
    varied = len({re.sub(r"\d", "", line) for line in full if len(set(line)) > 3}) >= 2
    if width not in _USUAL_WIDTHS or not varied or len(full) <= nearly:
        return lines
    return "".join(line if len(line) == width else line + "\n" for line in lines).split("\n")


def _unwrapped(lines: list[str]) -> list[str]:
    """Joins lines that a mail program broke between words: the next word would not have fitted."""
    width = max((len(line) for line in lines if " " in line.strip()), default=0)
    firsts = Counter(_first_word(line) for line in lines)
    breaks: set[int] = set()
    for number, (line, rest) in enumerate(pairwise(lines), 1) if 60 <= width <= 132 else ():
        if rest[:1].strip() and (number - 1 in breaks or _MESSAGE.search(line)):
            # A prefix begins many lines.
            is_own = _BEGINS.match(rest) or 4 * firsts[_first_word(rest)] > max(len(lines), 8)
            if not is_own and len(line) + 1 + len(rest.split()[0]) > width:
                breaks.add(number)
    # In any text, the longest line passes that test, and one more may by chance.
    shorter = (lines[number - 1] for number in breaks if len(lines[number - 1]) < width)
    is_wrapped = len({re.sub(r"\d", "", line) for line in shorter}) > 1
    return _joined(lines, breaks) if is_wrapped else lines


def _first_word(line: str) -> str:
    return re.sub(r"\d", "", line.partition(" ")[0])


def _with_continuations(lines: list[str]) -> list[str]:
    """People indent the rest of a message that they have broken by hand."""
    breaks: set[int] = set()
    sources = {source for frame, source in pairwise(lines) if 'File "' in frame}
    for number, (line, rest) in enumerate(pairwise(lines), 1):
        is_message = number - 1 in breaks or (not line[:1].isspace() and _ERROR.search(line[-600:]))
        is_rest = rest.startswith("  ") and rest.strip() and "%|" not in rest
        is_rest = is_rest and not _BEGINS.match(rest) and rest not in sources
        if (
            is_message
            and is_rest
            and not re.match(r'\s*File "', "".join(lines[number + 1 : number + 2]))
        ):
            breaks.add(number)
    return _joined(lines, breaks)


def _joined(lines: list[str], breaks: set[int]) -> list[str]:
    """Blank lines keep the numbering."""
    joined, last = list(lines), 0
    for number, line in enumerate(lines):
        if number in breaks:
            joined[last], joined[number] = f"{joined[last].rstrip()} {line.strip()}", ""
        else:
            last = number
    return joined
