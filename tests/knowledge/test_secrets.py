import json
import random
import shlex
import string

import pytest
from builders import job
from msgspec.structs import replace
from secret_cases import INNOCENT, LEAKS, filled

from rankle.collect.process.source import Source
from rankle.knowledge import secrets
from rankle.knowledge.secrets import excerpt, mask, mask_command
from rankle.knowledge.secrets.known import Known
from rankle.model.report import Report, Verdict
from rankle.model.snapshot import Collective, Gap, History, Process
from rankle.model.threads import Frame
from rankle.render.json import to_json
from rankle.storage.files import encode_json

SECRET = "Zq7vLm2xKp9w"


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(secrets, "_known", Known())


def made_up(chance, alphabet=string.ascii_letters + string.digits):
    return "".join(["k7", *chance.choices(alphabet, k=chance.randint(10, 40)), "Q"])


@pytest.mark.parametrize("case", LEAKS)
def test_secret_is_masked(case):
    chance = random.Random(case)
    for secret in (made_up(chance) for _ in range(20)):
        text = filled(case, secret)
        masked = mask(text)
        assert secret[2:8] not in masked
        assert masked.count("\n") == text.count("\n")


@pytest.mark.parametrize("case", INNOCENT)
def test_other_text_is_kept(case):
    assert mask(filled(case)) == filled(case)


@pytest.mark.parametrize("seed", range(200))
def test_any_value_is_masked_however_it_is_quoted_and_nested(seed):
    chance = random.Random(seed)
    name = chance.choice(["db_pass", "apiKey", "HF_TOKEN", "client-secret", "PGPASSWORD"])
    secret = made_up(chance, string.ascii_letters + "0123 !#$%&()*+,-./:;<=>?@[]^_{|}~")
    command = ["up", f"--{name}", secret, "--lr", "3"]
    text = chance.choice(
        [
            *(repr(command), json.dumps(command), shlex.join(command), f"f({name}={secret!r})"),
            *(repr({name: secret.encode()}), json.dumps({name: secret}, indent=2)),
            repr(["up", f"--{name}={secret}"]),
        ]
    )
    for _ in range(chance.randrange(3) * ("\n" not in text)):
        text = chance.choice([repr, json.dumps])(text)
    masked = mask(text)
    assert secret[:6] not in masked
    assert secret[-6:] not in masked
    assert name in masked


@pytest.mark.parametrize("seed", range(20))
def test_any_text_can_be_masked(seed):
    chance = random.Random(seed)
    pieces = ["token", "auth", "--password", "curl -u", "://", "\x1b[1m", "İ", "\udc80", "'''"]
    pieces += ["-----END PRIVATE KEY-----", "login", "value", "a1B2c3D4", *"=:'\"\\ ,;([{)]<>@\n\0"]
    for _ in range(300):
        words = chance.choices(pieces, k=chance.randrange(14))
        assert mask("".join(words)).count("\n") == words.count("\n")
        assert len(shlex.split(mask_command(words))) == len(words)


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("x --token 'a b' --use-auth --lr 1", "x --token '***' --use-auth --lr 1"),
        ("x '--db-pass=a b' --pad-token p", "x '--db-pass=***' --pad-token p"),
        ("curl -u ann:word -o out", "curl -u 'ann:***' -o out"),
        ("mysql -pword runs", "mysql '-p***' runs"),
        ("sshpass -p word ssh -p 22 node", "sshpass -p '***' ssh -p 22 node"),
        ("sh -c 'A_TOKEN=word python -u t.py'", "sh -c 'A_TOKEN=*** python -u t.py'"),
        ("env 'PASSWORD=a b' true", "env 'PASSWORD=***' true"),
    ],
)
def test_command_keeps_all_but_its_secret(command, shown):
    assert mask_command(shlex.split(command)) == shown


def test_value_is_masked_in_the_whole_snapshot_whichever_comes_first():
    call = Collective("0", 1, "barrier", place=Frame("f", source=f"go({SECRET!r})"))
    process = Process(1, command=f"echo {SECRET}", history=History((call,)))
    gaps = (Gap(f"cut: {SECRET[:9]}", f"['--db-pass', '{SECRET}']", ""),)
    assert SECRET[:8] not in repr(
        secrets.masked(replace(job(size=1), processes=(process,), gaps=gaps))
    )


def test_bare_token_is_masked_unless_it_is_a_short_word():
    assert mask("token=plantedsecret") == "token=***"
    assert mask("token=hello") == "token=hello"


def test_excerpt_never_shows_the_start_of_a_secret():
    text = f"failed: login(password='{SECRET}') and so on"
    assert not [cut for cut in range(1, len(text)) if "'Z" in excerpt(text, cut)]


def test_common_values_are_not_masked_everywhere():
    secrets.learn({"DB_PASSWORD": "postgres", "PWD": "/home/ann/run1"}, ["--token", "12345678"])
    text = "postgres in /home/ann/run1 at step 12345678"
    assert mask(text) == text


def test_source_line_is_masked_by_a_name_on_another_line():
    source = Source(f'key = os.getenv(\n    "API_KEY",\n    "{SECRET}",\n)\n'.encode())
    assert source.annotate(Frame("f", "f.py", 3)).source == '"***",'


@pytest.mark.parametrize(
    "piece", ["token=", "token=(", "pad_token='", "key:a", "://a:", "curl -u ", "eyJ-", "auth(\\"]
)
def test_hostile_line_ends(piece):
    """At this length, quadratic work would outlast any patience."""
    mask(piece * 50_000)


def test_json_escapes_what_a_terminal_would_act_on():
    controls = "\x1b\x7f\x85\x9b\u061c\u200f\u2028\u2029\u202e\u2066"
    text = f"é\\{controls}"
    data = to_json(Report(1, Verdict.FAILURE, text))
    assert not set(controls) & set(data.decode())
    assert json.loads(data)["summary"] == json.loads(encode_json(text)) == text
