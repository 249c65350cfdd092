from difflib import unified_diff

from tests.compatibility.surface import SNAPSHOT, describe


async def test_the_public_surface_is_the_one_that_was_promised(tmp_path):
    promised, actual = SNAPSHOT.read_text(encoding="utf-8"), await describe(tmp_path)
    changes = "\n".join(unified_diff(promised.splitlines(), actual.splitlines(), "promised", "actual", lineterm=""))
    assert not changes, f"{changes}\n\nIf it only adds, run `python -m tests.compatibility.surface`."
