from tests.compatibility.surface import SNAPSHOT, describe


async def test_the_public_surface_is_the_one_that_was_promised(tmp_path):
    """Lines may be added, and none may go. `python -m tests.compatibility.surface` rewrites the snapshot."""
    assert (await describe(tmp_path)).splitlines() == SNAPSHOT.read_text(encoding="utf-8").splitlines()
