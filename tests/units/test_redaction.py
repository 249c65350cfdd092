import pytest

from contextengine.core.redaction import redact

# Assembled here, so that no scanner takes this file for a leak.
BODY = "a1B2c3D4" * 5


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        ("key ", f"sk-ant-api03-{BODY}", " ends"),
        ("(", f"sk-proj-{BODY}", ")"),
        ("", f"ghp_{BODY}", "."),
        ("", f"github_pat_{BODY}", ""),
        ("密钥是", f"ghp_{BODY}", "。"),
        ("", f"xoxb-1234-{BODY}", ""),
        ("id ", "AKIA" + "ABCDEFGH23456789", ""),
        ("", f"sk_live_{BODY}", ""),
        ("", f"eyJ{BODY}.eyJ{BODY}.{BODY}", ""),
        ("Authorization: Bearer ", BODY, "\n"),
        ("postgres://app:", "p@ssw0rd", "@db.internal/app"),
        ("https://api.example.com/?api_key=", BODY, "&page=2"),
        ('{"password": "', "opensesame", '"}'),
        ("export DB_PASSWORD=", "opensesame", "\n"),
        ("a ", f"-----BEGIN RSA PRIVATE KEY-----\n{BODY}\n-----END RSA PRIVATE KEY-----", " b"),
    ],
)
def test_a_well_known_secret_is_masked_and_its_surroundings_stay(before, secret, after):
    assert redact(before + secret + after) == f"{before}[redacted]{after}"


@pytest.mark.parametrize(
    "text",
    [
        "The task-management-dashboard-service is down.",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b",
        "Reset your password: open the settings page.",
        "max_tokens=100000 and token = fetch_token2(user)",
        "the bearer responsibilities",
        "https://example.com:8443/users/@me",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


def test_a_configured_value_is_masked_whatever_its_format():
    assert redact("login with correct-horse failed", ["correct-horse"]) == "login with [redacted] failed"
