"""Small repositories, on disk and in git."""

import os
import subprocess

TASK = "refund_order fails when the coupon has expired"
REFUND = '''\
def refund_order(order, coupon):
    """Gives the money back, less what an expired coupon took off."""
    if coupon.expired:
        return round_cents(order.total - coupon.value)
    return order.total
'''


def filler(topic, count):
    return "".join(
        f"def {topic}_{n}(rows):\n    kept = [row for row in rows if row.size > {n}]\n    return sorted(kept)\n\n\n"
        for n in range(count)
    )


SHOP = {
    "shop/orders.py": f"from shop.money import round_cents\n\n\n{filler('ship', 40)}{REFUND}\n\n{filler('track', 40)}",
    "shop/money.py": "def round_cents(amount):\n    return round(amount, 2)\n",
    "shop/coupons.py": "class Coupon:\n    def expire(self):\n        self.expired = True\n",
    "shop/mail.py": "def send_receipt(order):\n    return f'Thanks for order {order.id}'\n",
    "shop/weather.py": filler("forecast", 30),
    "tests/test_orders.py": "def test_refund_order_with_an_expired_coupon():\n    assert refund_order(order, coupon)\n",
    "docs/refunds.md": "# Refunds\n\n`refund_order` refunds an order, even when its coupon has expired.\n",
    "pyproject.toml": '[project]\nname = "shop"\n',
}


def write(root, files):
    """Text, bytes, or None to delete."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            (root / name).unlink()
        else:
            (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def git(root, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(["git", "-C", root, *identity, *words], env=environment, text=True).strip()


def commit(root, files):
    write(root, files)
    if not (root / ".git").exists():
        git(root, "init", "-q", "-b", "main")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "Change")
    return git(root, "rev-parse", "HEAD")


def prompt(run):
    return "\n".join(part["text"] for part in run["compressed_context"])


def snapshot(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
