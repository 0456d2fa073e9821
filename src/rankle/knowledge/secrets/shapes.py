"""Finds the secrets that have no name: by their own shape, or by their place in a command."""

import itertools
import re
from collections.abc import Iterator

from rankle.knowledge.secrets.names import is_odd
from rankle.knowledge.secrets.values import QUOTE, Span, word_at

_SHAPE = re.compile(
    r"(?<![A-Za-z\d_-])(?:"
    r"(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|[sr]k_(?:live|test)_|xox[abprs]-|wandb_v1_|npm_"
    r"|pypi-|dckr_pat_|nvapi-|AIza|ya29\.|hvs\.)(?=[\w-]{0,40}[\dA-Z]|[a-z]{16})[\w-]{16,}"
    r"|A[KS]IA[0-9A-Z]{16}\b|eyJ[\w-]{8,}\.[\w-]{8,}(?:\.[\w-]*)?)"
)
_SHAPE_HINT = re.compile(r"hf_|gh._|_pat_|pat-|k[-_]|xox|_v1_|npm_|pi-|AIza|ya29|hvs|IA|eyJ")
_USER = re.compile(
    r"""://(?:[^\s/:"'\0]{0,200}:(?!\d{1,5}[/?,])(?P<password>[^\s"'\0]{1,400}?)"""
    r"""|(?P<token>[^\s/@:"'\0]{1,400}))@"""
    # A password may hold an @ too. A dot or a port shows that the host has begun.
    r"""(?![^\s/@"'\0]{0,100}@|\w{0,40}/[^\s@"'\0]{0,60}@)"""
)
_WEBHOOK = re.compile(r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]+)")
_PIPED = re.compile(
    r"""echo (?:-n )?["']?([^\s"'$|]{1,400})["']? ?\|[^|\n]{0,200}-password-stdin"""
)
_KEY_EDGE = re.compile(r"-----(BEGIN|END) [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----")
_KEY_LINE = re.compile(r"(?:(?<=\\n)|(?<!\\))[A-Za-z\d+/=]{16,}")
_LONGEST_KEY = 16 << 10

_APART = rf"(?:{QUOTE},\s{{0,40}}|[ \t]{{1,40}}(?:\\\n[ \t]{{0,40}})?)"
_END_OF_COMMAND = re.compile(r"(?<!\\)(?<!,)\n| (?:\||&&) |; |\]\)")
_LONGEST_COMMAND = 4000


def _flag(names: str, then: str = rf"(?:{_APART}|=)?") -> str:
    return rf"""(?<=[\s"'\0])(?:{names}){then}"""


_COMMANDS = {
    # The program, and what stands before the secret in its arguments.
    "curl": _flag(r"-[sSfLkv]{0,5}[uU]|--(?:proxy-)?user(?![\w-])|-b|--oauth2-bearer"),
    "mysql|mysqldump|mysqladmin|mariadb|7z": _flag("-p", r"""(?=[^\s,]{2})(?!["'\0],)"""),
    "sshpass": rf"\A{_APART}(?:{QUOTE})?-p{_APART}?",
    "login|mongo|mongosh|mongodump|twine": _flag("-p", rf"(?:{_APART}|=)"),
    "redis-cli": _flag("-a", _APART),
    "ldapsearch": _flag("-w", _APART),
    "zip|unzip|sqlcmd|ipmitool": _flag("-P", _APART),
    "smbclient": _flag("-U", _APART),
    "wandb": rf"\A{_APART}(?:{QUOTE})?login(?:{_APART}(?:{QUOTE})?--[a-z]+){{0,3}}{_APART}",
}
_BEFORE_SECRET = {name: flag for names, flag in _COMMANDS.items() for name in names.split("|")}
_PROGRAM = re.compile(rf"""({"|".join(_BEFORE_SECRET)})(?=[ \t"'\0\\])""")
_WITH_USER = {"curl": ":", "smbclient": "%"}


def shaped_values(text: str) -> Iterator[Span]:
    if _SHAPE_HINT.search(text):
        yield from (match.span() for match in _SHAPE.finditer(text))
    if "://" in text:
        yield from (match.span(1) for match in _WEBHOOK.finditer(text))
        for match in _USER.finditer(text) if "@" in text else ():
            if match["password"] and not re.match(r"\$?\{|\$[A-Z_]+$", match["password"]):
                yield match.span("password")
            elif match["token"] and is_odd(match["token"]) and "{" not in match["token"]:
                yield match.span("token")
    if "--password-stdin" in text:
        yield from (match.span(1) for match in _PIPED.finditer(text))
    if "PRIVATE KEY" in text:
        yield from _private_keys(text)
    yield from _in_commands(text)


def _private_keys(text: str) -> Iterator[Span]:
    """Either end may have been cut off, and each line may have a logger's prefix."""
    edges = [None, *_KEY_EDGE.finditer(text), None]
    for first, last in itertools.pairwise(edges):
        start, end = first.end() if first else 0, last.start() if last else len(text)
        opens, closes = first and first[1] == "BEGIN", last and last[1] == "END"
        if opens and closes and end - start < _LONGEST_KEY:
            yield start, end
        elif opens or closes:
            window = (start, min(end, start + _LONGEST_KEY)) if opens else (end - _LONGEST_KEY, end)
            lines = _KEY_LINE.finditer(text, max(start, window[0]), window[1])
            yield from (line.span() for line in lines if is_odd(line[0]))


def _in_commands(text: str) -> Iterator[Span]:
    searched: dict[str, int] = {}
    for program in _PROGRAM.finditer(text):
        name, start = program[1], program.end()
        if text[max(0, program.start() - 1) : program.start()].isalnum():
            continue
        if start < searched.get(name, 0):
            continue
        is_adjacent = _BEFORE_SECRET[name].startswith(r"\A")
        rest = text[start : start + (200 if is_adjacent else _LONGEST_COMMAND)]
        if not is_adjacent:
            rest = _END_OF_COMMAND.split(rest, maxsplit=1)[0]
            searched[name] = start + len(rest)
        taken = 0
        for flag in re.finditer(_BEFORE_SECRET[name], rest):
            if start + flag.end() < taken:
                continue
            first, taken = word_at(text, start + flag.end())
            searched[name] = max(taken, searched.get(name, 0))
            if name in _WITH_USER and not re.match("-b|--oauth", flag[0]):
                user, _, password = text[first:taken].partition(_WITH_USER[name])
                first += len(user) + 1 if password or not is_odd(user) else 0
            if first < taken and not re.match(r"-|\$[{(A-Z]|\{", text[first : first + 2]):
                yield first, taken
