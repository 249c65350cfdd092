"""Removes secrets from text that is about to be stored, logged or shown in an error.

A secret is known by its format, or by the name that it is given to together with how it looks. Any word can be a
`password`, whereas a `token` is as often a parser's or a model's, and has to look generated.
"""

import re
from collections.abc import Iterable, Iterator

MASK = "[redacted]"

_TOKEN_FORMATS = (
    r"sk-[A-Za-z0-9_-]{20,}",  # OpenAI, Anthropic
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9]{24,}",  # Stripe
    r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{22,}",
    r"glpat-[\w-]{20,}",  # GitLab
    r"(?:xox[abeprs]|xapp)-[A-Za-z0-9-]{10,}",  # Slack
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",  # AWS
    r"AIza[\w-]{35}|ya29\.[\w-]{20,}",  # Google
    r"(?:hf|npm|ntn|lin_api|secret)_[A-Za-z0-9]{30,}",  # Hugging Face, npm, Notion, Linear
    r"cet_[\w-]{43}",  # our own
    r"pypi-[\w-]{40,}",
    r"SG\.[\w-]{16,}\.[\w-]{16,}",  # SendGrid
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",  # JWT
)
_SECRET_NAME = r"pass(?:word|wd|phrase)|secret|token|api[_-]?key|(?:access|private|secret)[_-]?key|credentials?"

_NAMES_A_SECRET = re.compile(rf"(?i){_SECRET_NAME}|auth|cookie|(?:^|[_-])(?:key|pat|pass|pwd)$")

# Every search runs in linear time: what may be looked at twice has a limit.
_JUDGED_CHARACTERS = 200
_SHORTEST_PASSWORD, _SHORTEST_KEY, _SHORTEST_GENERATED = 4, 6, 8

_PRIVATE_KEY = re.compile(
    r"(?s)-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----(?=.{0,200}?[A-Za-z0-9+/]{20})"
    r".*?(?:-----END [A-Z ]{1,60}-----|\Z)"
)
_TOKEN = re.compile(rf"(?<![\w-])(?:{'|'.join(_TOKEN_FORMATS)})", re.ASCII)
_WEBHOOK = re.compile(r"(https://hooks\.slack\.com/services/)[\w/]+", re.ASCII)
_URL_PASSWORD = re.compile(r"""(://[^\s/:@"]{0,200}:)(?!\d+[?#',])([^\s/"]{1,200})(?=@)""")
_HEADER = re.compile(
    r"""(?i)(\bauthorization["']?: ?["']?(?:bearer|basic|token) |\bbearer )([\w.~+/-]*[\w~+/-]=*)""", re.ASCII
)
_ASSIGNMENT = re.compile(
    rf"""(?ix) (?P<name> {_SECRET_NAME} | (?:db|sql|user|admin|root|auth|mail|smtp|ftp|redis)_(?:pass|pwd)
    | (?<=;)pwd )
    (?: (?: \\?["']\]? | \*\* )?
        (?P<sign> :[ ]?&?\w{{1,12}}[ ]?=(?=[ ]?["']) | [ ]{{0,40}}+ (?: := | => | :\*\* | :(?!:) | =(?!=) ) )
        (?P<gap> [ ]{{0,40}}+ )
      | (?P<verb> [ ](?:is|was):?[ ] | [ ] ) )
    (?: [br]? (?P<quote> \\?["'`] ) )?""",
    re.ASCII,
)
_VALUES: dict[str | None, re.Pattern[str]] = {
    None: re.compile(
        r"""(?x) (?: [!#-%*+\--:<-Z\\^_a-z|~\u00c0-\u052f] | &(?![\w.-]{1,40}=|&)
        | (?<=\w)[({\[]\w{0,20}[)}\]](?=\w) )++ (?<!\\)"""
    ),
    **{quote: re.compile(rf"(?:\\.|[^{quote}\\\n\v])++") for quote in "\"'`"},
    **{f"\\{quote}": re.compile(rf"[^{quote}\\\n\v]++") for quote in "\"'`"},
}
_PASSWORD_NAME = re.compile(r"(?i)(?:pass(?:word|wd|phrase)?|pwd)$")
_KEY_NAME = re.compile(r"(?i)(?:secret|key|(?:api|access|auth|refresh|bearer|session|bot|admin|private)[_-]?token)$")
_ENDS_A_VALUE = re.compile(r"""[.!]?(?:[ \t]*(?:\r?\n|\Z)| +#|["'`;&]|, \w+[:=]|\\n)|\. """)

_PLACEHOLDER = re.compile(
    r"""(?x) \$[{(] | \$[A-Z_]+[A-Z\d_]*$ | \$[a-z_]+$ | \$\d$ | \#?\{\{ | \#?\{[\w.\[\]'"()!:]*\} | %\(
    | %[sr]\b | %\w+%$
    | <.*> | \[[\w ]*\]$ | [\W_xX]+$ | .*(?:\.\.\.|…|\*\*\*)$
    | (?i:(?:your|insert|replace)(?:[ _-]|.*(?:key|token|secret|pass)))
    | (?:https?://|~/|\.\.?/|/[a-z]+/) [a-z\d./_-]*$ | [\w./-]+\.(?:json|pem|txt|ya?ml)$"""
)
_WORD = r"(?:[A-Z]?[a-z]{2,15}+(?![a-z])(?:[A-Z][a-z]{1,15}+(?![a-z])){0,6}+|[A-Z]{2,15}+|[a-zA-Z])"
_IDENTIFIER = re.compile(rf"[_.-]*{_WORD}\d{{0,3}}(?:[_./:-]+(?:{_WORD}\d{{0,3}}|\d{{1,4}}))+_*|{_WORD}")
_NOT_A_VALUE = re.compile(
    r"(?i)none|null|nil|undefined|true|false|yes|str(?:ing)?\??|bytes|bool(?:ean)?|text|any|object|unknown|value"
    r"|optional|required|missing|empty|unset|hidden|redacted|invalid|incorrect|wrong|expired|changed|unchanged|reset"
    r"|enabled|disabled|auth|creds|credentials|pwd|include|varchar|todo|0x[\da-f]{1,4}|\d+-(?-i:[a-z]+)"
    r"|(?:sha|aes|[hr]s)-?\d+|bcrypt|argon2(?:id)?|pbkdf2|base64(?:-encoded)?|utf-?\d+"
    r"|(?:b?float|u?int)\d+|oauth[\d.]*|rfc-?\d+|\w+-(?:supplied|provided|defined|protected|based)"
)


def redact(text: str, known: Iterable[str] = ()) -> str:
    """Masks what looks like a secret, and the `known` values wherever they stand."""
    for secret in sorted(known, key=len, reverse=True):
        text = text.replace(secret, MASK)
    text = _WEBHOOK.sub(rf"\1{MASK}", _PRIVATE_KEY.sub(MASK, text))
    text = _TOKEN.sub(lambda found: found[0] if _is_only_words(found[0]) else MASK, text)
    text = _URL_PASSWORD.sub(lambda found: found[0] if _stands_in("password", found[2]) else found[1] + MASK, text)
    text = _HEADER.sub(lambda found: found[1] + MASK if _is_credential(found[1], found[2]) else found[0], text)
    pieces, done = [], 0
    for start, end in _assigned_secrets(text):
        pieces += [text[done:start], MASK]
        done = end
    return "".join([*pieces, text[done:]])


def names_a_secret(name: str) -> bool:
    """Whether a variable, header or flag with this name is likely to hold a secret."""
    return _NAMES_A_SECRET.search(name) is not None


def _assigned_secrets(text: str) -> Iterator[tuple[int, int]]:
    """Where each secret that follows its name starts and ends."""
    position = 0
    while found := _ASSIGNMENT.search(text, position):
        position = start = found.end()
        pattern, quote = _VALUES[found["quote"]], found["quote"]
        if not (value := pattern.match(text, start, start + _JUDGED_CHARACTERS)):
            continue
        line = text[max(found.start() - _JUDGED_CHARACTERS, 0) : found.end("name")].rpartition("\n")[2]
        name = re.split(r"[^\w-]", line[-60:], flags=re.ASCII)[-1]
        if found["verb"] == " " and not name.startswith("--"):
            continue
        if quote:
            before = re.sub(r"(?<=\w)'(?=\w)", "", line) + text[found.end("name") : start]  # without apostrophes
            closes_a_string = before.count(quote) % 2 == 0  # as in input("Password: ")
            is_secret = (value[0][0].isalnum() or not closes_a_string) and _is_quoted_secret(name, value[0])
        else:
            is_secret = _is_bare_secret(name, value[0].rstrip(".:"), found)
        if is_secret and (whole := pattern.match(text, start)):
            position = start + len(whole[0] if quote else whole[0].rstrip(".:"))
            yield start, position


def _is_quoted_secret(name: str, value: str) -> bool:
    if _stands_in(name, value) or value[0].isspace():
        return False
    if _PASSWORD_NAME.search(name):
        return len(value) >= _SHORTEST_PASSWORD and not _is_a_message(value)
    if "credential" in name.lower() and re.fullmatch(r"[\w.@-]+:[^\s/:]{4,}", value):  # a user and a password
        return True
    if _KEY_NAME.search(name) and " " not in value:
        return len(value) >= _SHORTEST_KEY
    return _looks_generated(value.split()[0])


def _is_bare_secret(name: str, value: str, found: re.Match[str]) -> bool:
    """With no quotes it may as well be code or the next word of a sentence."""
    end = found.end() + len(value)
    is_password = bool(_PASSWORD_NAME.search(name))
    if len(value) < (_SHORTEST_PASSWORD if is_password else _SHORTEST_KEY) or _stands_in(name, value):
        return False
    if found.string.startswith(("(", "["), end) and re.fullmatch(r"[\w.:*&!>-]+", value):
        return False
    is_joined = found["sign"] == "=" and not found["gap"]
    is_argument = found.string.startswith((",", ")"), end)
    if is_joined and not is_argument and (name.isupper() or name.startswith("--")):  # a shell's variable or flag
        return is_password or not (value.isdigit() and len(value) < _SHORTEST_GENERATED * 2)
    if not (is_password or _KEY_NAME.search(name)):
        return _looks_generated(value)
    is_identifier = _IDENTIFIER.fullmatch(value.lstrip("*&!")) is not None
    is_a_variable = names_a_secret(value) and re.search(r"_|[a-z][A-Z]", value)
    if is_a_variable and not is_password and value.isidentifier() and not re.search(r"\d\d", value):
        return False
    if _has_digits(value):
        is_code = is_identifier and (is_argument or value.startswith(("self.", "this.")))
        return not is_code and (is_password or not value.isdigit())
    if found["verb"]:
        return bool(is_password and re.search(r"\w[!#$%*+=?@^]+\w", value)) or _looks_generated(value)
    if not is_identifier:
        return is_password or _looks_generated(value) or (is_joined and value.isalpha())
    if "." in value or not value[0].isalnum() or is_a_variable:
        return False  # an attribute, a pointer, or a variable that holds the secret
    if is_joined:
        return not is_argument and (is_password or "_" not in value)
    return (is_password or name.isupper()) and "_" not in value and bool(_ENDS_A_VALUE.match(found.string, end))


def _is_a_message(value: str) -> bool:
    """Whether it is a form's label or error, such as "Enter your password", rather than a passphrase."""
    words = value.split()
    if _has_digits(words[0] + words[-1]):
        return False
    if len(words) == 1:
        return value.isalpha() and not value.isascii() and not value.islower()
    return (value[0].isupper() and not value.istitle()) or value[-1] in ".:?" or "pass" in value.lower()


def _is_credential(header: str, value: str) -> bool:
    if _stands_in("token", value):
        return False
    if header.lower() == "bearer ":
        return _looks_generated(value)
    return len(value) >= _SHORTEST_GENERATED and not (value.isalpha() and _IDENTIFIER.fullmatch(value))


def _stands_in(name: str, value: str) -> bool:
    """Whether the value is a placeholder, a type, a state, or only a name for the secret."""
    if _PLACEHOLDER.match(value) or _NOT_A_VALUE.fullmatch(value):
        return True
    own, other = (re.sub(r"[\W_]", "", text).lower() for text in (name, value))
    if not names_a_secret(value) or not value.replace("_", "").replace("-", "").replace(".", "").isalpha():
        return False
    is_a_variable = value.isupper() and "_" in value
    return is_a_variable or own.endswith(other) or other == f"x{own}" or (other in own and "pass" in other)


def _is_only_words(value: str) -> bool:
    return not _has_digits(value) and _IDENTIFIER.fullmatch(value) is not None


def _looks_generated(value: str) -> bool:
    digits = sum(map(str.isdigit, value))
    if len(value) < (_SHORTEST_KEY if digits > 1 else _SHORTEST_GENERATED) or not value.isascii():
        return False
    if _IDENTIFIER.fullmatch(value) and not re.search(r"\d{3}", value):
        return False
    if digits:
        return any(map(str.isalpha, value)) and not re.search(r"[<>\\()\[\]{}]", value)
    is_no_word = sum(map(str.isupper, value)) > 2 or re.search(r"[a-z]{24}", value)
    return bool(is_no_word and re.fullmatch(r"[A-Za-z+/_-]{12,}=*", value))


def _has_digits(value: str) -> bool:
    return any(map(str.isdigit, value))
