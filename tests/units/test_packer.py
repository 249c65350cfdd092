import pytest
from hypothesis import given
from hypothesis import strategies as st

from contextengine import BudgetError
from contextengine.core.blocks import Block, Form
from contextengine.packing.packer import pack, pack_text


def block(name, *costs, **more):
    return Block(name, "test", tuple(Form(f"form{cost}", "x" * cost, cost) for cost in costs), **more)


@st.composite
def blocks(draw):
    costs = st.lists(st.integers(1, 200), min_size=1, max_size=3).map(lambda found: sorted(found, reverse=True))
    shapes = draw(st.lists(st.tuples(costs, st.floats(-5, 5), st.integers(0, 2), st.integers(0, 9)), max_size=15))
    return [
        block(f"b{index}", *forms, score=score, priority=priority, required=die == 0)
        for index, (forms, score, priority, die) in enumerate(shapes)
    ]


def needed(offered):
    return sum(candidate.forms[-1].tokens for candidate in offered if candidate.required)


def test_blocks_are_shortened_before_any_is_dropped_and_the_best_is_fullest():
    offered = [block("worst", 60, 10, score=1), block("best", 60, 10, score=3), block("huge", 900, 200, score=2)]
    assert pack(offered, 75).explain() == ["shorten worst 10", "keep best 60", "drop huge 200"]


def test_a_higher_priority_is_served_in_full_before_a_lower_one_is_seated():
    offered = [block("extra", 20, score=9), block("wanted", 60, 10, priority=1)]
    assert pack(offered, 70).explain() == ["drop extra 20", "keep wanted 60"]


def test_what_is_required_and_cannot_fit_is_named():
    with pytest.raises(BudgetError, match=r"takes 50 tokens of 40: `question` \(50\)"):
        pack([block("question", 50, required=True), block("other", 1)], 40)


@given(blocks(), st.integers(0, 1000))
def test_a_pack_keeps_what_is_required_stays_in_budget_and_wastes_no_room(offered, spare):
    budget = needed(offered) + spare
    packed = pack(offered, budget)

    assert packed.tokens <= budget
    assert [decision.block for decision in packed.decisions] == offered
    for decision in packed.decisions:
        assert decision.reason
        if decision.form is None:
            assert not decision.block.required
            assert decision.block.forms[-1].tokens > budget - packed.tokens


@given(blocks(), st.integers(0, 1000))
def test_the_budget_holds_on_the_rendered_text(offered, spare):
    def render(packed):
        return "Heading\n" + "".join(f"<<{form.text}>>\n" for _, form in packed.chosen)

    budget = len("Heading\n") + needed(offered) + 5 * sum(candidate.required for candidate in offered) + spare
    packed, text = pack_text(offered, budget, render, len)

    assert text == render(packed)
    assert len(text) <= budget
