"""The command, the tool and the Source."""

import json

import pytest

from contextengine import CodeSource, ConfigError, ContextEngine
from contextengine.config.loading import load_config
from contextengine.core.context import CallContext, Connection
from contextengine.core.scope import Scope
from contextengine.packing.packer import pack
from tests.repositories.samples import REFUND, SHOP, TASK, commit, prompt, write
from tests.support.raw import text


def engine_for(home, project=None, file=None):
    file = file or home.config
    file.write_text(json.dumps({"mcpServers": {}, "contextengine": home.settings}))
    return ContextEngine(config=load_config(file, data_dir=home.data, project=project))


def test_the_command_prints_the_pack_as_json_or_as_the_counted_text(home, shop, count_tokens):
    run = home.json("pack", TASK, "--repo", str(shop), "--max-tokens", "400")
    done = home.run("pack", "-", "--max-tokens", "400", input=TASK, cwd=shop)
    assert done.stdout == prompt(run)
    assert REFUND in done.stdout
    assert f"Tokens: {count_tokens(done.stdout)} of 400. Risk: low." in done.stderr


def test_the_command_names_a_missing_folder(home):
    done = home.run("pack", TASK, "--repo", str(home.path / "gone"), check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "gone is not a folder" in done.stderr


async def test_a_client_finds_the_tool_and_packs_the_project(home, shop, count_tokens):
    async with home.raw("--project", str(shop)) as client:
        assert "ce_pack_repo" in text(await client.call("ce_route", {"query": "find the source code for a bug"}))
        answer = await client.call("ce_read", {"name": "ce_pack_repo", "arguments": {"task": TASK, "max_tokens": 600}})
    summary = answer["_meta"]["contextengine/pack"]
    assert REFUND in text(answer)
    assert summary["files_included"][0] == "shop/orders.py"
    assert summary["budget"]["estimated_input_tokens"] == count_tokens(text(answer)) <= 600


async def test_the_tool_reads_only_under_the_project_and_the_listed_roots(home, repo, tmp_path):
    commit(repo, SHOP)
    listed, private = (write(tmp_path / name, {"a.py": REFUND}) for name in ("listed", "repo-private"))
    (repo / "link").symlink_to(private)
    home.settings["repo_roots"] = [str(listed)]
    async with engine_for(home, repo) as engine:
        for folder in ("", "shop", repo, listed):
            assert REFUND in text(await engine.call("ce_pack_repo", {"task": TASK, "repo": str(folder)}))
        for folder in (private, "../repo-private", "link", "..", ".git", tmp_path / "gone", "a\0"):
            answer = await engine.call("ce_pack_repo", {"task": TASK, "repo": str(folder)})
            assert answer["isError"]
            assert "outside those that may be packed" in text(answer)


@pytest.mark.parametrize("name", [".mcp.json", "tools.json"])
async def test_a_config_that_a_repository_ships_cannot_widen_the_roots(home, repo, tmp_path, name):
    commit(repo, SHOP)
    private = write(tmp_path / "private", {"a.py": REFUND})
    home.settings["repo_roots"] = [str(private)]
    async with engine_for(home, repo, repo / name) as engine:
        assert REFUND in text(await engine.call("ce_pack_repo", {"task": TASK}))
        assert "outside those" in text(await engine.call("ce_pack_repo", {"task": TASK, "repo": str(private)}))


async def test_with_no_project_the_tool_names_the_remedy(home):
    async with engine_for(home) as engine:
        assert "--project" in text(await engine.call("ce_pack_repo", {"task": TASK}))


async def test_the_tool_packs_less_rather_than_be_cut_by_the_result_budget(home, shop, count_tokens):
    home.settings["result_budget"] = 700
    async with engine_for(home, shop) as engine:
        answer = await engine.call("ce_pack_repo", {"task": TASK, "max_tokens": 30_000})
    assert "contextengine/result" not in answer["_meta"]
    assert REFUND in text(answer)
    assert count_tokens(text(answer)) <= 700


async def test_the_source_offers_chunks_that_stand_alone(home, shop, count_tokens):
    source, context = CodeSource(shop, data_dir=home.data), CallContext(Scope(), Connection())
    blocks = await source.offer(TASK, context)
    assert all(block.forms[0].text.startswith(f"==> {block.provenance} ") for block in blocks)
    assert REFUND in pack(blocks, 150).chosen[0][1].text
    assert [len(await source.offer(query, context)) for query in ("", "xylophone")] == [0, 0]
    with pytest.raises(ConfigError, match="not a folder"):
        CodeSource(shop / "gone")


async def test_assemble_packs_the_sources_code_within_the_turns_budget(home, shop, count_tokens):
    home.settings["reserved_output"] = 0
    async with engine_for(home) as engine:
        turn = await engine.assemble(TASK, budget=2000, sources=[CodeSource(shop, data_dir=home.data)])
    assert json.dumps(REFUND)[1:-1] in json.dumps(turn.messages)
    assert "forecast_" not in json.dumps(turn.messages)
    assert turn.total_tokens <= 2000


async def test_the_tool_makes_room_for_a_long_reason(home, shop, count_tokens):
    skipped = [f"shop/a_folder_with_a_long_name/and_another_one_inside_it/blob_{n}.py" for n in range(4)]
    write(shop, dict.fromkeys(skipped, "\0"))
    async with engine_for(home, shop) as engine:
        answer = await engine.call("ce_pack_repo", {"task": f"{TASK}: {' '.join(skipped)}", "max_tokens": 600})
    assert all(f"{path} was skipped: it is binary." in text(answer) for path in skipped)
    assert count_tokens(text(answer)) <= 600
