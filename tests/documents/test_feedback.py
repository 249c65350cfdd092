import pytest

from contextengine.core.scope import Scope
from contextengine.store.documents.uses import MAX_USES, PassageUse, PassageUses
from tests.documents.reader import write

pytestmark = pytest.mark.both_stores

QUERY = "rotate the signing key"


@pytest.fixture
def corpora(home):
    wiki = {"keys.md": "Rotate the signing key yearly.", "certs.md": "Rotate the signing certificate yearly."}
    runbook = {
        "keys.md": "Rotate the signing key with the vault command.",
        "certs.md": "Rotate the signing certificate with the vault command.",
    }
    return {
        "wiki": write(home.path / "wiki", wiki | {"lunch.md": "Lunch is at noon."}),
        "runbook": write(home.path / "runbook", runbook | {"lunch.md": "Lunch is at noon in the big hall."}),
    }


@pytest.mark.parametrize(
    "useful", [["runbook:keys.md"], "[runbook:keys.md:1]", [{"corpus": "runbook", "source": "keys.md"}]]
)
async def test_a_useful_passage_raises_its_corpus_for_similar_queries_in_its_workspace(library, corpora, useful):
    similar = "rotate the signing certificate"
    async with library(corpora) as reader:
        assert (await reader.search(similar)).corpora[0] == (await reader.search(QUERY)).corpora[0] == "wiki"
        await reader.search("something else", useful=useful)
    async with library(corpora) as reader:
        assert (await reader.search(QUERY)).passages[0] == {"corpus": "runbook", "source": "keys.md"}
        assert (await reader.search(similar)).corpora[0] == "runbook"
        assert (await reader.search("lunch at noon")).corpora[0] == "wiki"
        assert (await reader.search(QUERY, workspace="other")).corpora[0] == "wiki"


async def test_a_cited_passage_raises_its_source(library, corpora, embedding_model):
    async with library({"wiki": corpora["wiki"]}, embedding_model=embedding_model) as reader:
        shelf, context = reader.engine.library, reader.context()
        first, second = [block.provenance for block in await shelf.offer("rotate signing things", context)][:2]
        assert await shelf.cited(f"See not{second}x, or {first}.bak", context) == 0
        await reader.engine.process_turn(None, "rotate signing things", f"Do it yearly [{second}:1].")
        assert (await shelf.offer("how to rotate signing things", context))[0].provenance == second


async def test_only_what_the_caller_was_shown_can_be_named(library, corpora):
    async with library(corpora) as reader:
        await reader.search(QUERY, role="admin")
        answer = await reader.search(QUERY, role="guest", useful=["runbook:keys.md"])
    assert answer.corpora[0] == "wiki"
    assert "no recent search showed it: runbook:keys.md" in answer.text


async def test_no_amount_of_feedback_buries_a_clear_match(library, corpora):
    async with library(corpora) as reader:
        for _ in range(8):
            await reader.search("lunch", useful=["runbook:lunch.md"])
        assert (await reader.search("lunch: rotate the signing key yearly")).sources[0] == "keys.md"


async def test_a_workspace_keeps_only_its_latest_feedback(library, corpora):
    async with library(corpora, index=False) as reader:
        store = PassageUses(reader.engine.runtime.database)
        await store.add(Scope("small"), [PassageUse("kept", "c", "s", 0, None)], "")
        await store.add(Scope(), [PassageUse(f"q{n}", "c", "s", n, None) for n in range(MAX_USES + 1)], "")
        assert sorted(use.used for use in await store.of("default", ["c"], "")) == list(range(1, MAX_USES + 1))
        assert len(await store.of("small", ["c"], "")) == 1


@pytest.mark.parametrize("erased_first", [False, True])
async def test_an_erasure_takes_the_stored_queries_that_name_the_entity(home, library, corpora, erased_first):
    async with library(corpora) as reader:
        await reader.search(f"{QUERY} for zanzibar")
        if not erased_first:
            await reader.search("lunch", useful=["runbook:keys.md"])
            assert (await reader.search(QUERY)).corpora[0] == "runbook"
        assert not (await reader.engine.call("ce_erase", {"entity": "zanzibar"})).get("isError")
        if erased_first:
            await reader.search("lunch", useful=["runbook:keys.md"])
        assert (await reader.search(QUERY)).corpora[0] == "wiki"
    assert b"zanzibar" not in b"".join(file.read_bytes() for file in home.data.glob("contextengine.db*"))
