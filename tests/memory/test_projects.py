"""One memory for a project, whichever of its folders a record was filed under. See also `tests/clients`."""

import subprocess

import pytest
from mcp import Client
from mcp.types import ListRootsResult, Root

from tests.support.raw import text

pytestmark = pytest.mark.both_stores


@pytest.fixture
def shop(home):
    (home.path / "shop/web").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", home.path / "shop"], check=True)
    return (home.path / "shop").resolve()


def entity(folder):
    return f"project:{folder.as_posix()}"


async def test_records_under_a_subfolders_name_stay_reachable_and_are_superseded_and_erased(home, shop):
    async with home.raw("--project", str(shop / "web")) as client:
        for name in (shop / "web", shop.with_name("shop-2")):
            await client.call("ce_remember", text=f"Deploy {name.name} by hand.", key="deploy", entity=entity(name))
        recalled = text(await client.call("ce_recall", query="deploy"))
        assert ("Deploy web" in recalled, "Deploy shop-2" in recalled) == (True, False)

        await client.call("ce_remember", text="Deploy with make.", key="deploy")
        recalled = text(await client.call("ce_recall", query="deploy"))
        assert (recalled.startswith(f"# {entity(shop)}\n"), "by hand" in recalled) == (True, False)
        assert "by hand" in text(await client.call("ce_recall", query="deploy", entity=entity(shop / "web")))

        assert "Deploy web" in text(await client.call("ce_export_memory", entity=entity(shop)))
        assert "Deploy with make." in home.run("memory", "recall", "deploy", cwd=shop / "web").stdout

        await client.call("ce_erase", entity=entity(shop))
        assert "Nothing in memory" in text(await client.call("ce_recall", query="deploy", deep=True))


async def test_records_under_the_home_folders_name_are_the_users(home):
    home.environment |= dict.fromkeys(("HOME", "USERPROFILE"), str(home.path))
    async with home.raw() as client:
        await client.call("ce_remember", text="Use tabs.", entity=entity(home.path.resolve()))
        assert "Use tabs." in text(await client.call("ce_recall", query="tabs"))


@pytest.mark.sqlite_only
async def test_a_desktop_clients_working_folder_is_no_project(home, shop):
    async with home.raw(name="claude-ai", cwd=shop) as client:
        await client.call("ce_remember", text="Use tabs.")
        assert text(await client.call("ce_recall")).startswith("# user\n")


@pytest.mark.sqlite_only
async def test_a_root_from_over_http_opens_no_folder_for_packing(home, shop):
    async def roots(_):
        return ListRootsResult(roots=[Root(uri=shop.as_uri())])

    async with home.http() as url, Client(f"{url}/mcp", mode="legacy", list_roots_callback=roots) as client:
        await client.call_tool("ce_remember", {"text": "Use tabs."})
        assert text(await client.call_tool("ce_recall", {})).startswith(f"# {entity(shop)}\n")
        assert "No folder may be packed" in text(await client.call_tool("ce_pack_repo", {"task": "fix it"}))
