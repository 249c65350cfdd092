import asyncio
from contextlib import suppress

import psutil
import pytest

from tests.support.raw import text
from tests.support.waiting import eventually

RUNAWAYS = {
    "while True:\n    pass": "time limit of 2 s",
    "import time\nwhile True:\n    time.sleep(1)": "time limit of 2 s",
    "x = 'a' * 10**10": "memory limit",
    "x = []\nwhile True:\n    x.append('a' * 100_000)": "memory limit",
    "while True:\n    try:\n        await call('a__get')\n    except Exception:\n        pass": "limit of 20 calls",
    "while True:\n    try:\n        print('a' * 10_000)\n    except Exception:\n        pass": "output limit",
    "a = [1]\nfor _ in range(60):\n    a = [a, a]\na": "output limit",
    "def f():\n    return f()\nf()": "RecursionError",
}


def sandboxes(pid):
    """The processor time of each that is alive. The pool may be slow to reap one that was killed."""
    times = []
    for child in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if child.name().startswith("monty") and child.status() != psutil.STATUS_ZOMBIE:
                times.append(child.cpu_times().user)
    return times


@pytest.mark.real_process
async def test_runaway_scripts_are_stopped_while_other_calls_go_on(shops, home, count_tokens):
    home.settings.update(max_inner_calls=20, result_budget=500)
    async with home.raw() as client:
        assert text(await client.call("ce_script", code="await call('a__get', {'text': 'hi'})")) == "hi"
        id, spinning = client.begin("tools/call", {"name": "ce_script", "arguments": {"code": "while True: pass"}})
        await eventually(lambda: any(seconds > 0.1 for seconds in sandboxes(client.process.pid)))
        assert text(await client.call("a__get", text="meanwhile")) == "meanwhile" and not spinning.done()
        client.send({"method": "notifications/cancelled", "params": {"requestId": id}})
        await eventually(lambda: not sandboxes(client.process.pid), 20)

        for code, cause in RUNAWAYS.items():
            result = await client.call("ce_script", code=code, timeout=2 if "time" in cause else None)
            assert result["isError"] and cause in text(result) and count_tokens(text(result)) <= 500
        assert len(shops.called) == 2 + 20
        await eventually(lambda: not sandboxes(client.process.pid))


async def test_a_call_gives_structured_content_or_text_and_prints_and_the_last_value_come_back(shops):
    code = """```python
        import asyncio, json
        data = await call("a__get", {"data": {"price": 3}})
        texts = await asyncio.gather(*[call("a.get", text=str(n), meet=3) for n in range(3)])
        try:
            await call("a__get", arguments={"fail": ["a"]})
        except Exception as error:
            print("caught:", error)
        {"price": data["price"], "texts": tuple(texts), 1: {2}}
    ```"""
    async with shops.engine() as engine:
        result = await engine.call("ce_script", {"code": code})
        half = await engine.script(r"""len(await call("a__get", '{"text": "a\\ud83d"}'))""")
    assert text(result) == 'caught: a__get failed: a is busy\n{"price":3,"texts":["0","1","2"],"1":[2]}'
    assert (half.value, half.error) == (2, None)


async def test_an_error_gives_the_line_and_what_had_already_run(shops):
    code = "await call('a__put', {'sku': 'p'})\nprint('ordered')\nawait call('a__get', {'fail': ['a']})\nprint('no')"
    many = "for n in range(30):\n    await call('a__put', {'n': n})\n1 / 0"
    async with shops.engine() as engine:
        result = await engine.call("ce_script", {"code": code})
        assert result["isError"] and text(result).splitlines() == [
            "The script failed. At line 3 (`await call('a__get', {'fail': ['a']})`): "
            "RuntimeError: a__get failed: a is busy",
            "These calls had already run; do not repeat the writes:",
            '1. a__put {"sku":"p"}: ok',
            '2. a__get {"fail":["a"]}: failed',
            "It printed:",
            "ordered",
        ]
        assert "30 of a__put: ok" in text(await engine.call("ce_script", {"code": many}))
        unparsed = text(await engine.call("ce_script", {"code": "await call('a__put')\ndef f(:"}))
        assert "line 2" in unparsed and "No tool was called." in unparsed
        assert "lacks its `await`" in (await engine.script("call('a__get')")).error


async def test_the_time_limit_covers_calls_and_an_argument_cannot_raise_it(shops):
    async with shops.engine(script_timeout=2) as engine:
        await engine.warm_up()
        run = await engine.script(f"await call('a__put', wait_for={str(shops.gate)!r})", timeout=600)
        await eventually(lambda: shops.journal[-1].get("cancelled"))
    assert "time limit of 2 s" in run.error and "may have had an effect" in run.calls[0].status


async def test_a_script_has_no_files_network_or_environment_and_no_tool_that_its_caller_lacks(shops, home, monkeypatch):
    monkeypatch.setenv("SHOP_SETTING", "set outside")
    attempts = {
        f"open({str(home.config)!r}).read()": "PermissionError",
        f"from pathlib import Path\nPath({str(shops.gate)!r}).write_text('x')": "PermissionError",
        "import os\nos.getenv('SHOP_SETTING')": "not supported",
        "import socket": "ModuleNotFoundError",
        "await call('a__drop')": "no tool named",
        "await call('a__pay')": "needs the user's approval",
        "await call('ce_call', {'name': 'a.pay'})": "needs the user's approval",
    }
    async with shops.engine() as engine:
        for code, cause in attempts.items():
            assert cause in (await engine.script(code)).error
        code = "await call('a__get')\nawait call('a__put')"
        result = await engine.call("ce_read", {"name": "ce_script", "arguments": {"code": code}})
    assert "not marked read-only" in text(result) and shops.called == ["a__get"] and not shops.gate.exists()


async def test_nesting_is_bounded_and_buys_no_more_calls(shops):
    itself = "s = 's = %r\\nawait call(\"ce_script\", {\"code\": s %% s})'\nawait call('ce_script', {'code': s % s})"
    inner = "for _ in range(4):\n    await call('a__get')"
    async with shops.engine(max_inner_calls=8) as engine:
        assert "nest at most 3 deep" in (await engine.script(itself)).error
        run = await engine.script(f"for _ in range(2):\n    await call('ce_script', code={inner!r})")
    assert "limit of 8 calls" in run.error and len(shops.called) == 6


async def test_a_long_output_is_held_to_the_budget_and_more_scripts_than_sandboxes_take_turns(shops, count_tokens):
    async with shops.engine(result_budget=200) as engine:
        result = await engine.call("ce_script", {"code": "for n in range(5000):\n    print('row', n)"})
        id = result["_meta"]["contextengine/result"]["id"]
        assert "row 2499" in text(await engine.call("ce_result", {"id": id, "select": "lines:2500"}))
        runs = await asyncio.gather(*(engine.script(f"{n} * 2") for n in range(12)))
    assert count_tokens(text(result)) <= 200 and [run.value for run in runs] == list(range(0, 24, 2))


async def test_a_call_may_name_its_tool_by_keyword_and_still_pass_an_argument_called_name(shops):
    async with shops.engine() as engine:
        run = await engine.script("await call(name='a__get', arguments={'sku': 'x'})\nawait call('a__get', name='y')")
    assert run.ok and shops.arguments("get") == [{"sku": "x"}, {"name": "y"}]
