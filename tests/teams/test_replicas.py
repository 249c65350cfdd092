import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from contextengine import ContextEngine
from contextengine.config.settings import Settings
from contextengine.core.context import CallContext
from contextengine.core.errors import LimitReached
from contextengine.core.scope import Scope
from contextengine.core.tools import result_text
from contextengine.server.auth import tokens as stored_tokens
from contextengine.server.auth.authority import Authority
from contextengine.server.auth.callers import Refused
from contextengine.store.database import Database
from contextengine.store.tokens import TokenStore
from tests.support.postgres import cable_to
from tests.support.provider import Provider, Reply
from tests.teams.support import HTTP, Client, account_server, add_tokens, serving, until


@pytest.mark.parametrize("shakes_hands", [False, True])
def test_each_request_may_land_on_either_replica(team, shakes_hands):
    client = team.client("globex").shake_hands() if shakes_hands else team.client("globex")
    listed = client.ask("tools/list")
    client.call("ce_remember", text=f"Replicas share {shakes_hands}", entity="cluster")
    large = client.call("vault__whoami", times=2000)["_meta"]["contextengine/result"]["id"]
    client.url = team.other_url
    assert client.ask("tools/list") == listed
    assert f"Replicas share {shakes_hands}" in client.says("ce_recall", entity="cluster")
    assert "whoami ran" in client.says("ce_result", id=large, select="lines:1999-2000")
    assert "whoami ran" in client.says("ce_call", name="crm__whoami")


def test_a_session_that_was_ended_is_not_found(team):
    client = team.client("globex").shake_hands()
    assert HTTP.delete(f"{team.url}/mcp", headers=client.headers).status_code == 200
    assert client.status() == 404


def test_the_rate_limit_holds_across_replicas_and_says_when_to_retry(team):
    clients = [Client(url, team.tokens["thrifty"]) for url in (team.url, team.other_url)] * 6
    with ThreadPoolExecutor(len(clients)) as pool:
        results = list(pool.map(lambda client: client.call("ce_status"), clients))
    refused = [result for result in results if result.get("isError")]
    assert len(results) - len(refused) == 5
    for result in refused:
        seconds = result["_meta"]["contextengine/retry_after"]
        assert 0 < seconds <= 60
        assert f"5 calls a minute (`calls_per_minute`). Nothing ran. Retry in {seconds} s." in result_text(result)
    assert clients[0].ask("resources/read", uri="doc://open/home")["error"]["data"]["retry_after"] > 0
    assert "tools" in clients[0].ask("tools/list")
    assert not team.client("globex").call("ce_status").get("isError")


def engine_of(home):
    home.save()
    return ContextEngine.from_config(home.config, data_dir=home.data)


def rename_table(home, old, new):
    """Makes every query of it fail, as when the database is away."""
    home.sql(f"ALTER TABLE {old} RENAME TO {new}")


@pytest.mark.both_stores
@pytest.mark.parametrize("away", [False, True])
async def test_the_rate_limit_ends_with_its_minute_and_holds_without_the_store(home, monkeypatch, away):
    home.settings["limits"] = {"*": {"calls_per_minute": 2}}
    async with engine_of(home) as engine:
        if away:
            await asyncio.to_thread(rename_table, home, "call_counts", "away")
        now = time.time
        for minutes in (0, 1):
            monkeypatch.setattr(time, "time", lambda minutes=minutes: now() + 61 * minutes)
            counted = await asyncio.gather(
                *(engine.runtime.quotas.count_call(Scope()) for _ in "abc"), return_exceptions=True
            )
            assert [type(each) for each in counted] == [type(None), type(None), LimitReached]


async def test_the_spend_cap_holds_across_replicas_and_only_for_its_workspace(home, monkeypatch):
    home.servers["crm"] = account_server()
    home.settings |= {"memory_model": "claude-haiku-4-5", "limits": {"acme": {"model_usd_per_day": 0.05}}}
    acme, globex = (CallContext(Scope(name, "staff")) for name in ("acme", "globex"))
    question = {"question": "What is the merger called?"}
    with Provider(Reply("Orchid.", input_tokens=100_000)) as provider:
        provider.use(monkeypatch)
        async with engine_of(home) as first:
            for context in (acme, globex):
                await first.call("ce_remember", {"text": "The merger is called orchid", "key": "merger"}, context)
            await first.call("ce_ask_memory", question, acme)
            assert "Retry after 00:00 UTC" in result_text(await first.call("ce_ask_memory", question, acme))

            home.settings["router_model"] = "claude-haiku-4-5"
            async with engine_of(home) as second:
                await second.runtime.fleet.connect_all()
                route = result_text(await second.call("ce_route", {"query": "show salaries"}, acme))
                assert "crm__payroll" in route
                assert "model-spend cap of $0.05 a day" in route
                assert "Orchid." in result_text(await second.call("ce_ask_memory", question, globex))
                assert "route" not in [
                    row["purpose"] for row in await second.runtime.recorder.ledger.totals(acme.scope)
                ]


@pytest.mark.both_stores
async def test_a_verified_token_lasts_a_while_without_the_store_and_no_other_gets_in(home, monkeypatch):
    monkeypatch.setattr(stored_tokens, "LEASE_SECONDS", 0.001)
    database = Database(home.data, home.settings.get("database"))
    await database.open()
    store = TokenStore(database)
    authority = Authority(Settings(), store)

    async def status(token):
        await asyncio.sleep(0.01)
        try:
            return (await authority.caller(token)).scope.workspace
        except Refused as refused:
            return refused.status

    for secret in ("seen", "unseen"):
        await store.add(secret, "acme", "staff", "")
    assert await status("seen") == "acme"
    rename_table(home, "tokens", "away")
    assert [await status(token) for token in ("seen", "unseen", None)] == ["acme", 503, 401]
    assert stored_tokens.GRACE_SECONDS == 60
    monkeypatch.setattr(stored_tokens, "GRACE_SECONDS", 0.001)
    assert await status("seen") == 503
    rename_table(home, "away", "tokens")
    assert [await status(token) for token in ("seen", "unseen")] == ["acme", "acme"]
    await database.close()


async def test_calls_go_on_through_an_outage_of_postgresql(home, postgres):
    home.servers["crm"] = account_server()
    home.settings |= {"database": postgres, "exposure": "stable", "limits": {"*": {"calls_per_minute": 1000}}}
    tokens = await asyncio.to_thread(add_tokens, home, "acme/staff", "acme/staff")

    def use(cable, loop):
        home.settings["database"] = cable.url
        with serving(home, "serve", "serve") as (first, second):
            seen, unseen = Client(first.url, tokens[0]).shake_hands(), Client(second.url, tokens[1])
            seen.url = second.url
            assert "whoami ran" in seen.says("crm__whoami")
            loop.call_soon_threadsafe(cable.cut)
            until(lambda: Client(second.url, "unknown").status() == 503)
            time.sleep(stored_tokens.LEASE_SECONDS)
            assert "whoami ran" in seen.says("crm__whoami")
            assert seen.call("ce_remember", text="Lost?")["isError"]
            assert (unseen.status(), unseen.post("tools/list").headers["retry-after"]) == (503, "5")
            asyncio.run_coroutine_threadsafe(cable.mend(), loop).result()
            until(lambda: unseen.status() == 200)

    async with cable_to(postgres) as cable:
        await asyncio.to_thread(use, cable, asyncio.get_running_loop())


def refuses_connections(url):
    try:
        HTTP.get(f"{url}/health")
    except httpx2.TransportError:
        return True
    return False


def test_sigterm_lets_the_calls_in_flight_finish_and_then_closes_the_streams(home):
    home.servers["crm"] = account_server()
    with serving(home) as served, ThreadPoolExecutor() as pool:
        clients = [Client(served.url), Client(served.url).shake_hands()]
        gates = [home.path / name for name in ("stateless", "handshake")]
        calls = [pool.submit(c.says, "crm__wait", text=str(gate)) for c, gate in zip(clients, gates, strict=True)]
        with (
            HTTP.stream("GET", f"{served.url}/mcp", headers=clients[1].headers) as stream,
            HTTP.stream("GET", f"{served.url}/sse") as legacy,
            HTTP.stream(**clients[0].prepared("subscriptions/listen", notifications={})) as listening,
        ):
            until(lambda: all(gate.with_suffix(".began").exists() for gate in gates))
            served.process.terminate()
            until(lambda: refuses_connections(served.url))
            time.sleep(1)  # long enough for anything that cuts calls off to have done so
            for gate in gates:
                gate.touch()
            assert all("wait ran" in call.result() for call in calls)
            for each in (stream, legacy, listening):
                each.read()
        assert served.process.wait() == 0
    assert "timeout" not in served.log.read_text()


def test_a_call_that_outlasts_the_drain_timeout_does_not_hold_up_the_stop(home):
    home.servers["crm"] = account_server()
    home.settings["drain_timeout"] = 0.2
    with serving(home) as served, ThreadPoolExecutor() as pool:
        wait = {"name": "crm__wait", "arguments": {"text": str(home.path / "never")}}
        call = pool.submit(Client(served.url).post, "tools/call", **wait)
        until((home.path / "never.began").exists)
        served.process.terminate()
        assert served.process.wait(45) == 0
        assert call.result().status_code in (200, 503)  # 200 if keep-alives have begun its stream
    assert "Gave up on 1 request" in served.log.read_text()
