import re

from hypothesis import given
from hypothesis import strategies as st

from contextengine.core.names import may_belong, qualify, spellings

NAMES = st.text("ab_-. é搜", min_size=1, max_size=6) | st.text(min_size=1, max_size=70)


def test_a_plain_name_is_only_prefixed():
    assert spellings("git", "git_status") == ("git__git_status", "git.git_status")


@given(st.sets(st.tuples(NAMES, NAMES), max_size=20))
def test_names_are_safe_distinct_and_lead_back_to_their_server(pairs):
    names = {qualify(server, tool): server for server, tool in pairs}

    assert len(names) == len(pairs)
    for name, server in names.items():
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,44}", name)
        assert may_belong(name, server)


def test_pairs_that_join_to_the_same_text_get_different_names():
    assert len({qualify("a", "b__c"), qualify("a__b", "c"), qualify("a", "_b"), qualify("a_", "b")}) == 4
