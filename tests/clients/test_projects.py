"""The folder that a client is started in is the project, for memory and for packing code."""

import subprocess

from tests.clients.agents import Step
from tests.clients.support import only
from tests.support.home import tool

RECALL = Step("", "ce_recall", {"query": "deploy"})
PACK = Step("", "ce_pack_repo", {"task": "fix total_price"}, need="pack the source code that a task needs")


def remember(text):
    return Step("", "ce_remember", {"key": "deploy", "text": text})


def git(folder, *words):
    subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words], cwd=folder, check=True)


def test_each_repository_has_its_own_memory_which_its_subfolders_and_worktrees_share(rig):
    user = rig.user
    rig.configure({"any": rig.server("any", [tool("act")])})
    rig.init()
    subfolder = user.write("work/web/page.py", "").parent
    git(user.path, "init", "-q", "other")
    git(user.project, "commit", "-q", "--allow-empty", "-m", "Start")
    git(user.project, "worktree", "add", "-q", "../branch")
    user.write("branch/cart.py", "def total_price(items):\n    return sum(items)\n")

    rig.work(remember("Run make ship."), cwd=subfolder)
    rig.work(remember("Push to the main branch."), cwd=user.path / "other")
    recalled, packed = rig.work(RECALL, PACK, cwd=user.path / "branch")

    assert f"# project:{user.project}\n" in recalled
    assert ("make ship" in recalled, "main branch" in recalled) == (True, False)
    assert "return sum(items)" in packed


@only("claude-code", "gemini")
def test_the_home_folder_is_no_project_even_if_it_is_a_repository(rig):
    rig.configure({"any": rig.server("any", [tool("act")])})
    rig.init()
    git(rig.user.path, "init", "-q")
    _, recalled, packed = rig.work(remember("Ask first."), RECALL, PACK, cwd=rig.user.path)

    assert "# user\n" in recalled
    assert "No folder may be packed" in packed
