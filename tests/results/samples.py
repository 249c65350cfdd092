"""Results of the kinds that real servers send, at any size."""

import base64
import csv
import io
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


TRACEBACK = """\
Traceback (most recent call last):
  File "manage.py", line 9, in <module>
    main()
  File "shop/migrate.py", line 41, in main
    apply(row["coupon"])
          ~~~^^^^^^^^^^
KeyError: 'coupon'"""


def build_log():
    """As a CI service gives it, with its failure far from the end."""
    lines = [
        *(f"\x1b[32mCompiling\x1b[0m module v1.{n}" for n in range(900)),
        *(f"wheel-{n} ━━━━━━━━━━━━━━━━━━━━ {n}.0/99.0 kB" for n in range(99)),
        "Running the migration add_coupons",
        *TRACEBACK.split("\n"),
        *(f"\x1b[2mUploading artifact {n}\x1b[0m" for n in range(2000)),
        "\x1b[31mError:\x1b[0m the job ended with exit code 1",
    ]
    return "\r\n".join(f"2026-03-01T10:00:{n % 60:02}.{n:07}Z {line}" for n, line in enumerate(lines))


def people(rows):
    rng = random.Random(6)

    def words(count):
        return " ".join("".join(rng.choices("bdklmnprstaeiou", k=5)) for _ in range(count))

    return [
        {
            "id": f"u{rng.randrange(10**5)}x{n}",
            "name": words(1).title() + "'s" * (n == 3),
            "biography": words(20) + ', "so\nthey" say',
            "favourite_colour": words(2),
            **{f"score_{key}": rng.randrange(100) for key in "abcdef"},
            "retired": None,
        }
        for n in range(rows)
    ]


def as_csv(rows):
    writer = csv.DictWriter(text := io.StringIO(), rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return "\ufeff" + text.getvalue()


def snapshot(items, *, flat=False):
    """As Playwright's server gives a page. A flat one has no node around each item."""
    lines = ["- Page URL: https://example.com/shop", "- generic [ref=e1]:", '  - textbox "Search" [ref=e2]']
    for n in range(items):
        indent = "  " if flat else "    "
        lines += [] if flat else [f"  - listitem [ref=l{n}]:"]
        lines += [f'{indent}- link "Item {n}" [ref=a{n}] [cursor=pointer]:', f"{indent}  - /url: /items/{n}"]
        lines += [f"{indent}- generic [ref=g{n}]: ${n}.00", f"{indent}- text: In stock"]
        lines += [f'{indent}- button "Buy" [ref=b{n}] [cursor=pointer]']
    return "\n".join([*lines, '  - button "Check out" [ref=e3]'])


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
        "short lines": ("a\n" * (size // 2), " in all]"),
        "chinese": (chinese, chinese[:10]),
        "base64": (encoded := base64.b64encode(rng.randbytes(size * 3 // 4)).decode(), encoded[:20]),
        "csv": (table(size // 30), "disputed"),
        "surrogates": ("half \ud83d an emoji \x00 and a whole 😀\n" * (size // 32), "an emoji"),
        "deep": ("[" * (size // 2) + "]" * (size // 2), "[[[["),
    }
