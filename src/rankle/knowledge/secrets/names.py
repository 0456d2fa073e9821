"""Which names announce a secret, and which values could be one."""

import re
from enum import IntEnum
from functools import lru_cache


class Telling(IntEnum):
    """How surely a name announces a secret."""

    NOT = 0
    IF_RANDOM = 1
    """As `key`: only a long random value is one."""
    IF_ODD = 2
    """As `token`, which a tokenizer has too: a word, a number or a path is none."""
    SURELY = 3
    PASSWORD = 4
    """A person chose it, so it may be any word, or several."""


_SUFFIXES = "id|b64|base64|base|hex|str|string|value|bytes|data|header|prod|dev|test|old|new|raw"
ENDING = re.compile(
    r"(?:token|secret|pass(?:w(?:or)?d|phrase|code|in|out)?|pwd?|pat|key|auth(?:orization)?|jwt"
    r"|cred(?:ential)?|sig(?:nature)?|cookie|session|bearer|login|identified by)"
    rf"s?(?:[_-]?(?:{_SUFFIXES}))?(?:_?\d{{1,2}})?(?![\w-])"
)
"""Finds in lower-case text where such a name may end."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SUFFIX = re.compile(f"{_SUFFIXES}|b")
_OF_LANGUAGE = re.compile(
    "pad|padding|eos|bos|eot|eod|unk|sep|cls|mask|special|image|video|audio|start|end|stop|blank"
    "|next|last|first|prev|previous|cur|current|per|max|min|num|n|input|output|target|class|to"
    "|pred|predicted|sampled|generated|draft|sentinel|placeholder|prefix|suffix|unexpected"
)
_OF_COMPUTING = re.compile(
    "forward|backward|fwd|bwd|first|second|third|last|final|single|multi|one|two|per|num|n|max"
    "|low|high|band|by|com|sur|over|under|tres|encom|all|warmup|eval|train|training|compiler"
    "|graph|fusion|render|optimization|lowering|custom|grad|pre|post|must|should|did|tests?"
)
_OF_ACCESS = re.compile(
    "api|access|secret|private|priv|auth|licen[cs]e|account|wandb|signing|encryption|master|ssh"
    "|app|application|client|consumer|subscription|service|hmac|aes|fernet|deploy|admin|openai"
)
_OF_LOOKUP = re.compile(
    "cache|sort|store|primary|foreign|partition|public|pub|group|dict|hash|object|idempotency"
    "|row|index|lookup|barrier|rendezvous|rdzv|metric|label|text|input|output|missing|unexpected"
)
_SWITCH = re.compile(r"--?(?:no|ask|with|without|enable|disable|skip|require|prompt|show)[_-]")
_PLAIN = re.compile(
    r".{0,5}|_{0,2}[A-Z]?[a-z]{1,15}(?:[ _.:/-]{1,2}[A-Z]?[a-z]{1,15}){0,40}[.!?:_]{0,2}|[A-Z_]+"
    r"|(?:[a-z]+\.)?(?:[A-Z][a-z]{3,15})+|\S+ \S+ .*"
    r"|[-+\d.,:e%/]{1,15}[a-z]{0,3}|\w+://.*|[<\[].*[>\]]",
    re.DOTALL,
)
_PATH = re.compile(r"(?:~|\.{0,2})/[\w./-]*|[\w-]+/[\w./-]*\.[a-z]{2,8}")
_CHANGE_OF_CASE = re.compile(r"[a-z][A-Z]")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z\d]{12})[\w+=-]{16,}")


@lru_cache(maxsize=4096)
def telling(name: str) -> Telling:
    words = [word.lower() for word in _WORD.findall(name)]
    is_id = words[-1:] == ["id"]
    while len(words) > 1 and _SUFFIX.fullmatch(words[-1]):
        words.pop()
    before, last = ["", "", *words][-2:]
    if last.removesuffix("s").endswith("key"):
        before = last.rpartition("key")[0] or before
        if _OF_ACCESS.fullmatch(before) or before.endswith(("api", "access", "secret")):
            return Telling.SURELY
        if is_id or _OF_LOOKUP.fullmatch(before) or last not in ("key", "keys"):
            return Telling.NOT
        return Telling.IF_ODD if name == "--key" or name.endswith("_KEY") else Telling.IF_RANDOM
    if last in ("session", "sessionid", "jsessionid", "sig", "signature"):
        return Telling.IF_RANDOM
    return Telling.NOT if is_id and last != "secret" else _of_last_words(before, last)


def _of_last_words(before: str, last: str) -> Telling:
    if last.removesuffix("s").endswith(("password", "passwd", "passphrase", "passcode")):
        return Telling.PASSWORD
    if last.endswith("pass"):
        before = last.removesuffix("pass") or before
        if _OF_COMPUTING.fullmatch(before):
            return Telling.NOT
        return Telling.PASSWORD if before else Telling.IF_ODD
    if last in ("pw", "pwd", "passin", "passout"):
        return Telling.PASSWORD
    if last.endswith("token"):
        before = last.removesuffix("token") or before
        if _OF_LANGUAGE.fullmatch(before):
            return Telling.NOT
        return Telling.SURELY if before else Telling.IF_ODD
    if last == "tokens":
        return Telling.SURELY if _OF_ACCESS.fullmatch(before) else Telling.NOT
    if last.endswith(("secret", "authorization")) or last in ("cookie", "jwt"):
        return Telling.SURELY
    if last in ("bearer", "secrets", "cookies", "cred", "creds"):
        return Telling.IF_ODD
    is_odd = last.endswith(("auth", "credential", "credentials")) or (last == "pat" and before)
    return Telling.IF_ODD if is_odd else Telling.NOT


def is_switch(flag: str) -> bool:
    """As `--no-password`: the word after it is not its value."""
    return bool(_SWITCH.match(flag)) or flag.replace("_", "-") == "--use-auth"


def is_odd(value: str) -> bool:
    """It is no word, phrase, constant's name, number, path or address."""
    return not (_PLAIN.fullmatch(value[:200]) or is_path(value))


def is_path(value: str) -> bool:
    """Base64 has slashes too."""
    return bool(_PATH.fullmatch(value[:200])) and not _looks_encoded(value[:200])


def _looks_encoded(value: str) -> bool:
    return "." not in value and len(_CHANGE_OF_CASE.findall(value)) > 2


def fits(value: str, sureness: Telling) -> bool:
    if sureness is Telling.IF_RANDOM:
        return bool(_RANDOM.fullmatch(value[:200]))
    return is_odd(value) if sureness is Telling.IF_ODD else sureness is not Telling.NOT
