"""Results of the kinds that real servers send, at any size."""

import base64
import json
import random

NEEDLE = "ERROR payment gateway rejected the certificate"


def log(lines, odd=NEEDLE):
    """With one odd line, number `lines // 2 + 1`."""
    rng = random.Random(1)
    steps = ("request served", "cache refreshed", "job queued", "session opened")
    rows = [
        f"2026-03-01T10:{n // 60 % 60:02}:{n % 60:02}Z INFO {rng.choice(steps)} "
        f"id={rng.randbytes(6).hex()} in {n % 900}ms"
        for n in range(lines)
    ]
    rows[lines // 2] = f"2026-03-01T10:30:00Z {odd}"
    return "\n".join(rows) + "\n"


def orders(rows):
    items = [{"id": n, "customer": f"customer-{n}", "state": "shipped", "total": n * 1.5} for n in range(rows)]
    items[rows // 2]["state"] = "quarantined"
    return {"page": 1, "items": items, "next_cursor": "abc123"}


def table(rows):
    rng = random.Random(2)
    names = ["".join(rng.choices("bdgklmnprstaeiou", k=6)).title() for _ in range(40)]
    lines = [f"{n},{rng.choice(names)},{rng.choice(names)},{rng.randrange(9999)},paid" for n in range(rows)]
    lines[rows // 2] = lines[rows // 2].replace("paid", "disputed")
    return "\n".join(["id,first,last,amount,state", *lines])


def kinds(size):
    """Texts of about this many characters, each with what its preview has to show."""
    rng = random.Random(3)
    chinese = "".join(rng.choices([chr(code) for code in range(0x4E00, 0x5200)] + ["。"] * 50, k=size // 3))
    return {
        "log": (log(size // 66), NEEDLE),
        "windows log": (log(size // 66).replace("\n", "\r\n"), NEEDLE),
        "json": (json.dumps(orders(size // 80)), "quarantined"),
        "log in json": (json.dumps({"exit": 1, "stdout": log(size // 66)}), NEEDLE),
        "json lines": ("\n".join(map(json.dumps, orders(size // 80)["items"])), "quarantined"),
        "endless line": (log(size // 66).replace("\n", " "), NEEDLE),
        "one letter": ("a" * size, "aaaa"),
        "short lines": ("a\n" * (size // 2), "a\na"),
        "chinese": (chinese, chinese[:10]),
        "base64": (encoded := base64.b64encode(rng.randbytes(size * 3 // 4)).decode(), encoded[:20]),
        "csv": (table(size // 30), "disputed"),
        "surrogates": ("half \ud83d an emoji \x00 and a whole 😀\n" * (size // 32), "an emoji"),
        "deep": ("[" * (size // 2) + "]" * (size // 2), "[[[["),
    }
