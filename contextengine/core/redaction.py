"""Removes secrets from text that is about to be stored, logged or shown in an error."""

import re
from collections.abc import Iterable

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

# Each pattern keeps its first group and masks the rest. All of them run in linear time.
_PATTERNS = tuple(
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"()-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----(?s:.*?)(?:-----END [A-Z ]{1,60}-----|\Z)",
        rf"()(?<![\w-])(?:{'|'.join(_TOKEN_FORMATS)})",
        r"(?i)(\bbearer )(?=[\w.~+/-]{0,200}[\d_.-])[\w.~+/-]{12,}=*",
        r"(?i)(\bauthorization[\"']?: ?[\"']?basic )[\w+/]{8,}=*",
        r"(://[^\s/:@]{0,200}:)[^\s/]{1,200}(?=@)",
        r"(https://hooks\.slack\.com/services/)[\w/]+",
        # A quoted value, or a bare one that is no plain word, number or call.
        rf"(?i)((?:{_SECRET_NAME})[\"']?(?:: ?&?\w{{1,12}} ?=| {{0,40}}+(?::=|=>|[:=])) {{0,40}}+[\"'])[^\s\"']{{6,}}",
        rf"(?i)((?:{_SECRET_NAME})(?:=|: | = ))(?=[^\s\"'&,;]{{0,200}}\d)(?!\d+\b)[^\s\"'&,;()\[]{{6,}}+(?![(\[])",
        rf"((?:{_SECRET_NAME.upper()}|password)=)[^\s\"'&,;()\[]{{6,}}+(?![(\[])",
    )
)
_NAMES_A_SECRET = re.compile(rf"(?i){_SECRET_NAME}|auth|cookie|(?:^|[_-])(?:key|pat|pass|pwd)$")


def redact(text: str, known: Iterable[str] = ()) -> str:
    """Masks well-known secret formats, and the `known` values wherever they stand."""
    for secret in sorted(known, key=len, reverse=True):
        text = text.replace(secret, MASK)
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def names_a_secret(name: str) -> bool:
    """Whether a variable, header or flag with this name is likely to hold a secret."""
    return _NAMES_A_SECRET.search(name) is not None
