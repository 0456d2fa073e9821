"""Finds the values that stand next to a telling name.

Each name is looked at once, through a window of fixed size, and a value that has been taken is not
searched again. That keeps the work linear.
"""

import re
from collections.abc import Iterator

from rankle.knowledge.secrets.names import (
    ENDING,
    Telling,
    fits,
    is_odd,
    is_path,
    is_switch,
    telling,
)
from rankle.knowledge.secrets.values import QUOTE, Span, literal_at, literals_in, word_at

_LONGEST_NAME = 64
_NAME_BACKWARDS = re.compile(r"(?:(?![nrt]\\)[\w.-])*")
_GAP = r"(?:[ \t]|\\?\r?\n){0,80}"
_LINK = re.compile(
    rf"""(?P<annotated>:[ ]?[A-Za-z][\w.\[\], |]{{0,40}}[ ]=[ ]|:[ ]?(?:str|bytes)=)
    |(?:{QUOTE})?(?:,?{_GAP}(?:{QUOTE})?[vV]alue(?:{QUOTE})?[:=][ ]?)(?P<entry>)
    |(?:{QUOTE})?\]?[ \t]{{0,40}}(?:(?:provided|given|used)(?=:))?
        (?:(?P<compared>[=!]=)|(?P<equals>=>|:=|=|%3[dD])|(?P<colon>:(?!:)))
        [ \t]{{0,40}}(?:\\\n[ \t]{{0,40}}|\n[ \t]{{1,40}}(?=["'][^"']))?
    |{QUOTE},(?:[^()\n\0]{{0,80}}?)default=(?P<default>)
    |{QUOTE},{_GAP}(?P<listed>)
    |(?P<called>)(?=\()
    |(?P<tag>>)(?=[^<\n]{{1,200}}</)
    |(?P<spaced>(?:[ ](?:is|was))?[ \t]{{1,40}}(?:\\\n[ \t]{{0,40}})?)""",
    re.VERBOSE,
)
_SCHEME = re.compile(r"(?:bearer|basic|token|digest|negotiate|apikey|key)[ ]+", re.IGNORECASE)
_UNSET = re.compile(
    r"(?:none|null|nil|true|false|yes|no|\*+|\.\.\.|<[\w |-]*>|\$\w+|\$?\{+[\w.\[\]'\"!: ]*\}*"
    r"|%s|%\(\w+\)s|\$\(.*|)",
    re.IGNORECASE,
)
_EXPRESSION = re.compile(r"[(\[{]|(?:await |not |lambda\b)|[A-Za-z_][A-Za-z_.\d]{0,80}[(\[]")
_VARIABLE = re.compile(r"[a-z_]{1,30}(?:\.[A-Za-z_]{1,30}){0,6}|[A-Z]+(?:_[A-Z]+)+")
_TYPE = re.compile(r"(?:str|bytes|int|bool|Any|SecretStr|(?:torch\.)?Tensor)\b(?:$|[ ,)|])", re.M)
_BARE = re.compile(r"""(?:[^\s"'\0\\&,;]|[&,;](?![\w.-]{1,40}=|[\s"'\0&]|$)|\\(?![\\"'nrt]))*""")
_IN_A_URL = re.compile(r"""[^\s"'\0\\&#]*""")
_TO_SEMICOLON = re.compile(r"""\{[^}\n]{1,200}\}|[^;=\n"'\0]{1,100}(?=;)""")
_REST_OF_LINE = re.compile(r"""(?:[^\r\n"'\0\\]|\\(?![\\"'nr])|(?<==)"[^"\n]*")*""")
_SETS = re.compile(r"(?:^|[._])(?:set|with|check|verify|hash)|(?:Auth|Credentials?|Secret\w+)$")
_OTHER_TARGETS = re.compile(r"(?:^|\n) *(?:[\w.]+, )+$")
_COMMA = re.compile(", ")
_FOLLOWS = re.compile(rf"{_GAP}(?:\+{_GAP})?")


def named_values(text: str, lower: str) -> Iterator[Span]:
    position = searched = 0
    while ending := ENDING.search(lower, position):
        position = ending.end()
        if not (link := _LINK.match(text, position)):
            continue
        window = text[max(0, position - _LONGEST_NAME) : position]
        backwards = _NAME_BACKWARDS.match(window[::-1])
        name = window[len(window) - (backwards.end() if backwards else 0) :]
        site = _Site(text, name, link, may_search=position >= searched)
        for span in site.values():
            position = max(position, span[1])
            yield span
        searched = max(searched, site.searched)


class _Site:
    """A name, and what links it to a value."""

    def __init__(self, text: str, name: str, link: re.Match[str], *, may_search: bool) -> None:
        self._text, self._name, self._link, self._may_search = text, name, link, may_search
        self._kind, self._at = link.lastgroup, link.end()
        start = link.start() - len(name)
        self._before = text[max(0, start - 40) : start]
        self._is_flag = name.startswith("-")
        self._sureness = telling(name.removeprefix("self."))
        # A query's `sig` and the `key` of "API key" are no ordinary ones.
        leads = ("?", "&", ";", "api ", "access ", "secret ")
        if self._sureness is Telling.IF_RANDOM and self._before.lower().endswith(leads):
            self._sureness = Telling.IF_ODD
        self.searched = 0

    def values(self) -> Iterator[Span]:
        text, at, kind, sureness = self._text, self._at, self._kind, self._sureness
        if kind == "called":
            if self._name.endswith("login") or (sureness and _SETS.search(self._name)):
                yield from self._in_expression(last_counts=not self._name.endswith("login"))
        elif self._name.lower() == "by" and (literal := literal_at(text, at)):
            yield literal.start, literal.end  # SQL's IDENTIFIED BY.
        elif not sureness or (kind == "spaced" and self._name.lower() == "pass"):
            return
        elif self._is_flag and kind in ("spaced", "listed"):
            yield from self._argument()
        elif kind == "tag":
            yield from self._if_secret(at, text.index("<", at), sureness)
        elif literal_at(text, at):
            yield from self._quoted()
        elif kind == "spaced":
            # In prose, any word may follow. An echoed value is told by its digits.
            start, end = self._bare()
            if sureness > Telling.IF_RANDOM and _has_digits_and_letters(text[start:end]):
                yield from self._if_secret(start, end, Telling.IF_ODD)
        elif kind in ("annotated", "default") or (kind != "listed" and self._is_code()):
            is_pair = self._name.lower().endswith("auth") and text.startswith(("(", "["), at)
            yield from self._in_expression(last_counts=is_pair)
        elif kind not in ("listed", "compared"):
            yield from self._unquoted()

    def _if_secret(self, start: int, end: int, sureness: Telling) -> Iterator[Span]:
        if scheme := _SCHEME.match(self._text, start, end):
            start, sureness = scheme.end(), max(sureness, Telling.SURELY)
        value = self._text[start : min(end, start + 300)]
        if fits(value, sureness) and not _UNSET.fullmatch(value) and not is_path(value):
            yield start, end

    def _argument(self) -> Iterator[Span]:
        text, at = self._text, self._at
        if is_switch(self._name) or (self._kind == "listed" and not literal_at(text, at)):
            return
        start, end = word_at(text, at)
        word = text[start : min(end, start + 80)]
        # A usage message writes `--token TOKEN`.
        is_usage = word.rstrip("],") == self._name.lstrip("-").upper().replace("-", "_")
        if not (word.startswith("--") or (word[:1] == "-" and not is_odd(word)) or is_usage):
            is_sure = self._sureness is Telling.IF_ODD and self._name.endswith(("token", "auth"))
            yield from self._if_secret(start, end, Telling.SURELY if is_sure else self._sureness)

    def _quoted(self) -> Iterator[Span]:
        text, sureness = self._text, self._sureness
        if self._kind == "listed":
            # A list of names is no pair of a name and its value.
            is_pair = self._before.rstrip("\\\"'b").endswith(("(", "[")) and self._name[0].isupper()
            sureness = sureness if is_pair else min(sureness, Telling.IF_ODD)
        elif self._kind == "spaced" and sureness is not Telling.PASSWORD:
            sureness = Telling.NOT if sureness is Telling.IF_RANDOM else Telling.IF_ODD
        if self._opening_quote() == text[self._at] and self._link[0][0] not in "\\\"'\0":
            # The string that holds the name ends here, as in `input("Password: ")`.
            return
        literal = literal_at(text, self._at)
        if self._link[0] == " = " and (others := _OTHER_TARGETS.search(self._before)):
            for _ in range(others[0].count(",")):
                comma = literal and _COMMA.match(text, literal.after)
                literal = literal_at(text, comma.end()) if comma else literal
        while literal:
            yield from self._if_secret(literal.start, literal.end, sureness)
            # Literals may be joined, also across lines.
            follows = _FOLLOWS.match(text, literal.after)
            if not follows or ("\n" in follows[0] and "+" not in follows[0]):
                return
            literal, sureness = literal_at(text, follows.end()), min(sureness, Telling.IF_ODD)

    def _opening_quote(self) -> str:
        """The quote that the name stands inside, if the one after the link looks like its end."""
        closes = self._text[self._at + 1 : self._at + 2] in ("", ")", ",", " ", "\n", "]", ".")
        line, quote = self._before.rpartition("\n")[2], self._text[self._at]
        return quote if closes and line.count(quote) % 2 else ""

    def _is_code(self) -> bool:
        text, at = self._text, self._at
        if self._before.endswith((";", "?", "&")):
            return False
        is_tight = self._link[0] == "=" and (self._is_flag or self._name.isupper())
        if expression := _EXPRESSION.match(text, at):
            return not (is_tight or _has_digits_and_letters(expression[0]) > ("." in expression[0]))
        if self._kind == "colon" and _TYPE.match(text, at):
            return True
        variable = _VARIABLE.match(text, at)
        after = text[variable.end() : variable.end() + 1] if variable else "?"
        if not variable or is_tight or after not in " \n,)}:":
            return False
        word = variable[0]
        if self._link[0] == "=" and after in " \n" and not word.startswith(("self.", "args.")):
            return False
        goes_on = self._kind == "colon" and after == " "
        is_a_word = goes_on or (word.isalpha() and len(word) > 3 and not telling(word))
        return not (self._sureness is Telling.PASSWORD and is_a_word)

    def _in_expression(self, *, last_counts: bool) -> Iterator[Span]:
        if not self._may_search or self._sureness is Telling.IF_RANDOM:
            return
        text = self._text
        literals = list(literals_in(text, self._at))
        self.searched = literals[-1].after if literals else self._at + 40
        for literal in literals:
            # A subscript or a dictionary's key is a name, and a keyword speaks for itself.
            is_name = text.startswith(":", literal.after) or (
                text[literal.start - 2] == "[" and text[literal.start - 3].isalnum()
            )
            if last_counts and literal is literals[-1] and text[literal.start - 2] != "=":
                yield from self._if_secret(literal.start, literal.end, Telling.SURELY)
            elif not is_name and _could_be_chosen(text[literal.start : literal.end]):
                yield from self._if_secret(literal.start, literal.end, Telling.IF_ODD)

    def _bare(self) -> Span:
        scheme = _SCHEME.match(self._text, self._at)
        start = scheme.end() if scheme else self._at
        pattern = _IN_A_URL if self._before.endswith(("?", "&")) else _BARE
        # A first look is short, since the value may be refused and searched for names.
        value = pattern.match(self._text, start, start + 300)
        if value and len(value[0]) == 300 and fits(value[0], self._sureness) and is_odd(value[0]):
            value = pattern.match(self._text, start)
        return self._at, start + len(value[0].rstrip(")]}>.:") if value else "")

    def _unquoted(self) -> Iterator[Span]:
        text, sureness = self._text, self._sureness
        start, end = self._bare()
        is_password = sureness is Telling.PASSWORD
        lead = self._before.rpartition("\n")[2]
        in_quotes = lead.endswith(("'", '"', "\0")) and self._link[0][0] in ":="
        if lead.endswith(";") and (value := _TO_SEMICOLON.match(text, start)):
            end = value.end()
            if value[0].startswith("{"):
                start, end = start + 1, end - 1
        elif (
            (self._kind == "colon" and self._name.lower().endswith(("cookie", "authorization")))
            or (in_quotes and (self._is_flag or (is_password and lead[-1] == "\0")))
            or (is_password and self._link[0] != "=" and not lead.strip(" \t-"))
        ):
            rest = _REST_OF_LINE.match(text, start)
            end = start + len(rest[0].rstrip()) if rest else end
        elif self._kind == "colon" and text.startswith(" ", end):
            sureness = min(sureness, Telling.IF_ODD)  # A sentence goes on.
        elif self._link[0] == "=" and sureness is Telling.IF_ODD and _is_long_word(text[start:end]):
            sureness = Telling.SURELY
        yield from self._if_secret(start, end, sureness)


def _is_long_word(value: str) -> bool:
    """A tokenizer's tokens are shorter."""
    return len(value) >= 12 and value.isalpha()


def _has_digits_and_letters(value: str) -> bool:
    return any(map(str.isdigit, value[:80])) and any(map(str.isalpha, value[:80]))


def _could_be_chosen(value: str) -> bool:
    """Of a literal somewhere in an expression, where prompts, encodings and formats stand too."""
    return len(value) > 7 and not re.search(r"[\s{]|^[A-Z\d_]+_[A-Z\d_]+$|\.[a-z]{2,4}$", value)
