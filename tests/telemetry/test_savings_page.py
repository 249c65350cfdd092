"""The page's savings and model costs, in a browser, after a client's real requests."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from tests.llm.support import CLAUDE, Model, add_servers
from tests.support.provider import Provider
from tests.telemetry.support import command, summary
from tests.telemetry.test_dashboard import browser, page  # noqa: F401 - fixtures
from tests.telemetry.test_savings import reports


def after(home, page, client, work):  # noqa: F811
    """Opens the page once the client has listed the tools and done its work."""

    async def converse():
        async with home.raw(name=client) as proxy:
            await proxy.tools()
            await work(proxy)

    def write():
        asyncio.run(converse())
        command(home, "dashboard", "--output", home.path / "report.html")
        return summary(home), command(home, "dashboard")

    with ThreadPoolExecutor() as aside:  # Playwright runs an event loop in this thread
        found, text = aside.submit(write).result()
    page.goto((home.path / "report.html").as_uri())
    return found, text


def test_a_loss_is_shown_as_one_with_its_parts_and_a_next_step(home, page):  # noqa: F811
    async def work(proxy):
        await proxy.call("ce_route", query="builds sales report")
        await proxy.call("ce_call", name="sales__report_1", arguments={})
        await proxy.call("ce_route", query="many options")
        await proxy.call("ce_route", query="another sales report")
        await proxy.call("ce_pipeline", steps=[{"id": "one", "tool": "sales__report_2"}])

    home.scripted("sales", reports(120))
    home.settings["exposure"] = "stable"
    found, text = after(home, page, "claude-code", work)
    lost = -found["savings"]["saved_tokens"]
    assert page.inner_text("#tokens-saved h2") == "Tokens lost"
    assert page.inner_text("#money-saved b.bad") == f"${lost * 3 / 1e6:.4f}"
    for shown in (page.inner_text("#savings"), text):
        assert "tokens more than connecting the servers directly" in shown
        assert 'set "exposure": "all"' in shown
        assert "120 tools" in shown
    parts = dict(row.split("\n") for row in page.locator("#saving-parts .pair").all_inner_texts())
    assert [label for label, value in parts.items() if value.endswith(" more")] == [
        "Definitions and routes",
        "Scripts and pipelines",
    ]
    assert parts["Results"] == "no change"


def test_a_catalog_that_is_not_known_yet_is_not_called_empty(home, page):  # noqa: F811
    home.scripted("sales", reports(120), start_delay=600)
    found, text = after(home, page, "gemini-cli", lambda proxy: proxy.call("ce_route", query="sales report"))
    assert (found["savings"]["catalog_tools"], found["savings"]["next_step"]) == (None, None)
    for shown in (page.inner_text("#savings"), text):
        assert "the catalog is not known" in shown
        assert "not known yet" in shown
    assert page.inner_text("#tokens-saved b") == "–"


def test_the_routing_models_calls_are_in_the_table_and_come_off_the_money(home, page):  # noqa: F811
    add_servers(home)
    home.settings["router_model"] = CLAUDE
    with Provider() as provider:
        Model(provider)
        home.environment.update(provider.environment)
        found, _ = after(home, page, "gemini-cli", lambda proxy: proxy.call("ce_route", query="keep the forecast"))
    rows = [row.split("\t") for row in page.locator("#ledger tbody tr").all_inner_texts()]
    assert {row[3] for row in rows} == {CLAUDE}
    assert 0 < sum(int(row[4]) for row in rows) <= len(provider.requests)
    assert [row[-1] for row in rows] == [f"${row['usd']:.4f}" for row in found["ledger"]]
    savings = found["savings"]
    assert savings["routing_model_usd"] > 0
    lost = savings["routing_model_usd"] - savings["saved_tokens"] * 3 / 1e6
    assert page.inner_text("#money-saved b.bad") == f"${lost:.4f}"
