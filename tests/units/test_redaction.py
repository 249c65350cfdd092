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
        ("Use Bearer ", BODY, "."),
        ("Authorization: Bearer ", "my-dev-token", ""),
        ("Authorization: Basic ", "YWRhOnB3ZA==", ""),
        ("password: ", "tiger", "\nport: 1"),
        ("password: ", "supersecret", ""),
        ("password=", "my_password1", ""),
        ("password=", "pä(ss)w0rd", " "),
        ("it's password='", "!abc123", "'"),
        ("token=", "abc123", ""),
        ("secret: ", "s3cr3t!", ""),
        ("Wifi password: ", "sunshine", ". Ask Ada."),
        ("**Password:** ", "hunter2", ""),
        ("The admin password is ", "hunter2", "."),
        ("password='", "1234", "'"),
        ('passphrase = "', "correct horse battery", '"'),
        ('{\\"password\\": \\"', "tiger", '\\"}'),
        ("Server=db;Pwd=", "tiger", ";"),
        ("mysql --password ", "hunter2", " app"),
        ("DB_PASS=", "p&ss!word", " run"),
        ('JWT_SECRET = "', "keyboard-cat", '"'),
        ("credentials: '", BODY, "'"),
        ('token="see password=', "hunter2", '"'),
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
        "The API uses Bearer authentication.",
        "Send a Bearer access-token, as in `Authorization: Bearer YOUR_API_KEY`.",
        "fetch(url, {credentials: 'include'}) or credentials: 'same-origin'",
        'eos_token="<|im_end|>", pad_token = "[PAD]", UNK_TOKEN = "unknown_word"',
        'token = "identifier"; next_token: utf8_string',
        "def login(password: str, private_key: PKCS7PrivateKeyTypes): connect(password=password)",
        "password = self.password",
        "password: string;",
        'getpass("Password: ") + "abcdef"',
        '"password": "Enter your password"',
        'API_KEY = "OPENAI_API_KEY"; api_key = "your-api-key"; PASSWORD = "password"',
        "DB_PASSWORD=${DB_PASSWORD} GOOGLE_APPLICATION_CREDENTIALS=/etc/app/key.json",
        "postgres://user:<password>@host/db",
        "The password is required, and the password is SHA-256 hashed.",
        'first_pass = "forward"',
        "sk-learn-compatible-estimators",
        "A key starts with -----BEGIN PRIVATE KEY----- and is kept in the vault.",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


def test_a_configured_value_is_masked_whatever_its_format():
    assert redact("login with correct-horse failed", ["correct-horse"]) == "login with [redacted] failed"


def test_credentials_that_are_a_user_and_a_password_are_masked():
    assert redact('{"credentials": "ada:tiger"}') == '{"credentials": "[redacted]"}'
