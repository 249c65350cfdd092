"""How much ordinary text the redactor masks, and how many generated secrets it catches.

    python benchmarks/redaction.py FOLDER... [--released COMMIT] [--files N] [--show]

Each FOLDER holds real source or docs with no live secret, so every line that changes counts as a false alarm, even one
with an example's password. The baseline masks whatever is assigned to a name such as `token`, or follows `Bearer`.
"""

import argparse
import base64
import random
import re
import runpy
import string
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from contextengine.core.redaction import MASK, redact

Redactor = Callable[[str], str]

ROOT = Path(__file__).parents[1]
SUFFIXES = {".py", ".js", ".ts", ".md", ".rst", ".txt", ".yml", ".yaml", ".toml", ".jsonl", ""}
LONGEST_LINE = 2000
NAIVE = re.compile(r"""(?i)((?:password|secret|token|key|credentials)["']? *[:=] *["']?|bearer )[^\s"']+""")
FORMS = ['{0} = "{1}"', '{{"{0}": "{1}"}}', "{0}: {1}", "export {2}={1}", "run --{0}={1} now", "/x?{0}={1}&page=2"]
WORDS = ["sunshine", "dragon", "letmein", "monkey", "tiger", "qwerty", "football", "admin", "winter", "blue"]
DRAWS = 1000


def baseline(text: str) -> str:
    return NAIVE.sub(rf"\1{MASK}", text)


def released(commit: str) -> Redactor:
    source = subprocess.check_output(["git", "show", f"{commit}:contextengine/core/redaction.py"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "released.py")).write_bytes(source)
        redactor: Redactor = runpy.run_path(str(file))["redact"]
    return redactor


def lines_in(folder: Path, most_files: int) -> list[str]:
    """The distinct lines of a fixed sample of its files."""
    files = sorted(file for file in folder.rglob("*") if file.suffix in SUFFIXES and file.is_file())
    files = [file for file in files if file.suffix or file.name == "METADATA"]
    files = [file for file in files if "site-packages" not in file.relative_to(folder).parts]
    lines: set[str] = set()
    for file in random.Random(0).sample(files, min(len(files), most_files)):
        lines.update(file.read_text(encoding="utf-8", errors="replace").splitlines())
    return sorted(line for line in lines if len(line) <= LONGEST_LINE)


def secrets(draw: random.Random) -> Iterator[tuple[str, str, str]]:
    """One of each kind: the kind, a text, and the secret in it."""

    def letters(count: int, alphabet: str = string.ascii_letters + string.digits) -> str:
        return "".join(draw.choices(alphabet, k=count))

    def assigned(names: list[str], value: str, *more: str) -> str:
        name = draw.choice(names)
        return draw.choice([*FORMS, *more]).format(name, value, name.upper())

    token = draw.choice(["ghp_", "sk-proj-", "hf_", "glpat-", "xoxb-", "sk_live_"]) + letters(36)
    yield "Known formats", f"Use {token} for now.", token
    encoded = base64.b64encode(draw.randbytes(24)).decode()
    key = draw.choice([letters(draw.randint(12, 40)), draw.randbytes(16).hex(), encoded])
    key = draw.choice([key, key, key, str(uuid.UUID(bytes=draw.randbytes(16)))])
    names = ["api_key", "token", "client_secret", "access_token", "credentials"]
    yield "Random keys", assigned(names, key, "Authorization: Bearer {1}", "The {0} is {1}."), key
    names, more = ["password", "db_password", "passwd"], ["postgres://app:{1}@db/app", "The {0} is {1}."]
    password = letters(draw.randint(10, 20), string.ascii_letters + string.digits + "!#$%*+-=?@^_")
    yield "Random passwords", assigned(names, password, *more), password
    word = draw.choice(WORDS)
    password = draw.choice([word, f"{word}{draw.randint(1, 99)}", f"{word.title()}2024!", letters(6, string.digits)])
    yield "Human passwords", assigned(names, password, *more), password


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--released", default="0634be4", help="the commit to compare with")
    parser.add_argument("--files", type=int, default=800, help="how many to sample from each folder")
    parser.add_argument("--seed", type=int, default=0, help="of the generated secrets")
    parser.add_argument("--show", action="store_true", help="print our false alarms and misses")
    options = parser.parse_args()
    redactors = {"now": redact, options.released: released(options.released), "baseline": baseline}
    for folder in options.folders:
        lines = lines_in(folder, options.files)
        print(f"{folder}: false alarms in {len(lines):,} lines")
        for name, redactor in redactors.items():
            began = time.process_time()
            changed = [line for line in lines if redactor(line) != line]
            print(f"  {name}: {len(changed):,} ({time.process_time() - began:.1f} s)")
            if options.show and redactor is redact:
                print(*(f"    {redact(line).strip()[:100]}  <-  {line.strip()[:100]}" for line in changed), sep="\n")
    draw = random.Random(options.seed)
    cases = [case for _ in range(DRAWS) for case in secrets(draw)]
    for kind in dict.fromkeys(kind for kind, _, _ in cases):
        print(f"{kind}: caught of {DRAWS:,}")
        for name, redactor in redactors.items():
            # Either end of a secret that is left counts as a miss.
            left = ((text, redactor(text), secret) for its, text, secret in cases if its == kind)
            missed = [text for text, shown, secret in left if secret[:6] in shown or secret[-6:] in shown]
            print(f"  {name}: {DRAWS - len(missed):,}")
            if options.show and redactor is redact:
                print(*(f"    {text}" for text in missed[:15]), sep="\n")


if __name__ == "__main__":
    main()
