from tests.support.home import tool


async def test_plain_requests_and_everyday_words_find_their_tools(four_servers, start, ranking):
    async with start() as routes:
        names, _, method = await routes.ask("show the commit history")
        assert (names[0], method) == ("git__git_log", ranking)
        assert "files__list_directory" in await routes.names("what's in this folder", limit=3)
        assert (await routes.names("save a file"))[0] == "files__write_file"


async def test_the_model_finds_a_tool_that_shares_no_word_with_the_request(four_servers, start, embedding_model):
    async with start(embedding_model=embedding_model) as routes:
        assert (await routes.names("will it rain tomorrow"))[0] == "weather__get_forecast"


async def test_a_name_comes_first_in_any_spelling_and_with_slips(four_servers, start, ranking):
    spellings = {
        "git__git_status": [
            "git__git_status",
            "git.git_status",
            "`git_status`",
            "GitStatus",
            "git_stauts",
            "gitstatus",
        ],
        "files__list_directory": ["mcp__proxy__files__list_directory", "list-directory", "lst_directroy"],
        "files__read_file": ["files__raed_file", "files.read_fil", "show the commit history with read_file"],
        "weather__get_forecast": ["the forcast for tomorrow"],
    }
    async with start() as routes:
        for name, queries in spellings.items():
            assert {query: (await routes.names(query))[:1] for query in queries} == {query: [name] for query in queries}


async def test_look_alikes_do_not_crowd_out_the_other_steps(home, four_servers, start, ranking):
    for copy in range(3):
        kinds = ("open", "closed", "recent", "assigned")
        home.scripted(
            f"tracker{copy}", [tool(f"search_{k}_issues", f"Search {k} issues in the tracker.") for k in kinds]
        )
    request = "Search the tracker for issues, then check the forecast, and then tell the channel"
    async with start() as routes:
        for limit in (3, 4, 8):
            names = await routes.names(request, limit=limit)
            assert {"weather__get_forecast", "chat__post_message"} < set(names)
            assert any(name.startswith("tracker") for name in names)


async def test_words_inside_a_chinese_sentence_are_found(home, four_servers, start):
    home.scripted("rail", [tool("tickets", "查询火车票的余票信息"), tool("stations", "获取城市的车站代码")])
    async with start() as routes:
        assert (await routes.names("帮我查一下明天的火车票"))[0] == "rail__tickets"


async def test_each_clause_of_a_chinese_sentence_keeps_a_place(home, four_servers, start):
    home.scripted("rail", [tool(f"tickets_{number}", "查询火车票的余票信息") for number in range(4)])
    home.scripted("sky", [tool("forecast", "获取城市未来一周的天气预报")])
    async with start() as routes:
        assert "sky__forecast" in await routes.names("查询火车票的余票信息，再看看天气", limit=2)


async def test_a_step_that_shares_no_word_with_its_tool_keeps_a_place(home, four_servers, start, embedding_model):
    home.scripted("tracker", [tool(f"search_issues_{number}", "Search issues in the tracker.") for number in range(6)])
    async with start(embedding_model=embedding_model) as routes:
        assert "weather__get_forecast" in await routes.names("Search issues in the tracker. Rain tomorrow?", limit=2)


async def test_when_nothing_fits_the_answer_says_so_and_maps_the_servers(four_servers, start, ranking):
    async with start() as routes:
        names, text, _ = await routes.ask("knit woollen socks")
        assert names == []
        assert text.startswith("No tool matches.")
        assert "__" not in text
        assert all(
            f"\n{server}" in text for server in ("git: ", "chat: ", "weather: ", "files (Files on this computer.): ")
        )


async def test_a_doubtful_match_is_shown_with_the_doubt(four_servers, start):
    async with start() as routes:
        names, text, _ = await routes.ask("teach medieval European history to schoolchildren")
        assert "git__git_log" in names
        assert text.startswith("No tool clearly matches")
        assert "\nweather: " in text


async def test_a_request_is_doubted_without_its_server_and_not_with_it(home, four_servers, start, embedding_model):
    requests = {
        "weather": "get the temperature outside in Oslo",
        "chat": "send my colleagues a note in Slack",
        "git": "show who changed the code in the last commits",
    }
    async with start(embedding_model=embedding_model) as routes:
        for request in requests.values():
            assert not (await routes.text(request)).startswith("No tool"), request
    for server in requests:
        del home.servers[server]
    async with start() as routes:
        for request in requests.values():
            assert (await routes.text(request)).startswith("No tool"), request


async def test_a_rare_word_in_common_is_never_withheld_for_its_meaning(home, four_servers, start, embedding_model):
    home.scripted(
        "ops", [tool("rb7", "Run runbook seven on the hosts, rotating certificates and logs (alias: socks).")]
    )
    async with start(embedding_model=embedding_model) as routes:
        assert "ops__rb7" in await routes.names("knit woollen socks")


async def test_a_server_narrows_the_search(four_servers, start, ranking):
    async with start() as routes:
        assert {name.split("__")[0] for name in await routes.names("read a file", server="git")} == {"git"}
        refused = await routes.call("ce_route", {"query": "read a file", "server": "fiels"})
        assert refused["isError"]
        assert "try: files" in refused["content"][0]["text"]


async def test_odd_queries_get_an_answer(four_servers, start, ranking):
    async with start() as routes:
        for query in (
            "?",
            "the of",
            "a\0b",
            "x" + " " * 99_000 + "y",
            "a_" * 50_000,
            "😀",
            "file.\n" * 9000,
        ):
            assert (await routes.ask(query))[2] == ranking


async def test_a_proxy_with_no_servers_still_routes(start, ranking):
    async with start() as routes:
        assert await routes.names("knit woollen socks") == []
        assert (await routes.names("which servers are down"))[0] == "ce_status"


async def test_a_request_after_a_long_paste_is_heard(four_servers, start, ranking):
    paste = "".join(f"12:{minute:02} worker {minute} heartbeat acknowledged\n" for minute in range(600))
    async with start() as routes:
        assert "weather__get_forecast" in await routes.names(f"{paste}Now get me the weather forecast.", limit=3)


async def test_everyday_words_find_a_tool_without_doubt(four_servers, start, ranking):
    async with start() as routes:
        names, text, _ = await routes.ask("what's in this folder", limit=3)
    assert "files__list_directory" in names
    assert not text.startswith("No tool")
