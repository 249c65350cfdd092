"""What a record may say in place of a query's own words. English only; other queries go by their own terms."""

import re
from collections.abc import Collection

from contextengine.core.records import now
from contextengine.memory.dates import periods
from contextengine.search.analyser import terms

Expansion = dict[tuple[str, ...], float]
"""Terms that count when all are in a record, with their weight beside the query's own 1."""

# A question has "did … buy" where the record has "bought", and no stemmer joins the two.
_IRREGULAR_VERBS = """
    become/became begin/began/begun break/broke/broken bring/brought build/built buy/bought catch/caught
    choose/chose/chosen come/came deal/dealt draw/drew/drawn drink/drank/drunk drive/drove/driven eat/ate/eaten
    fall/fell/fallen feed/fed feel/felt fight/fought find/found fly/flew/flown forget/forgot/forgotten
    freeze/froze/frozen get/got/gotten give/gave/given go/went/gone grow/grew/grown hear/heard hide/hid/hidden hold/held
    keep/kept know/knew/known lead/led leave/left lend/lent lose/lost make/made mean/meant meet/met pay/paid
    ride/rode/ridden rise/rose/risen run/ran say/said see/saw/seen seek/sought sell/sold send/sent shoot/shot
    sing/sang/sung sit/sat sleep/slept speak/spoke/spoken spend/spent stand/stood steal/stole/stolen swim/swam/swum
    take/took/taken teach/taught tell/told think/thought throw/threw/thrown understand/understood wake/woke/woken
    wear/wore/worn win/won withdraw/withdrew/withdrawn write/wrote/written
"""
_FORMS = {form: forms for forms in map(terms, _IRREGULAR_VERBS.split()) for form in forms}
_ASKS_WHEN = re.compile(r"\s*(when|how long)\b", re.I)
TIME_WORDS = frozenset(
    terms(
        "yesterday today tomorrow tonight ago last next week weekend month year since recently "
        "monday tuesday wednesday thursday friday saturday sunday"
    )
)
_TIME_WORD_WEIGHT = 0.25
CHANGE_WORDS = sorted(
    set(
        terms(
            """
            actually anymore became become cancelled changed closed correction cut decreased dropped ended extended
            gave gone increased instead joined left longer lowered migrated moved new now postponed promoted quit raised
            reduced relocated removed renamed replaced rescheduled retired sold started stopped switched took
            transferred updated upgraded downgraded
            """
        )
    )
)
"""With one of these, a note may correct an earlier one."""
_ASKS_OF_THE_PAST = re.compile(
    r"(?i)\b(?:(?:I|we|you|he|she|it|they) used to|did .{1,40} use to|previously|formerly|originally|at first"
    r"|(?:my|our|their|his|her) (?:previous|former|old)|before(?=\W*$| th(?:at|is|en)\W*$))\b"
)


def asks_of_the_past(query: str) -> bool:
    """By its words, or by naming a period that has ended."""
    present = now()
    ended = (end < present for _, end in periods(query, range(present.year - 1, present.year)))
    return bool(_ASKS_OF_THE_PAST.search(query)) or any(ended)


def expand(query: str, own: Collection[str]) -> Expansion:
    more: Expansion = {(form,): 1.0 for term in own for form in _FORMS.get(term, ())}
    if _ASKS_WHEN.match(query):
        more |= {(word,): _TIME_WORD_WEIGHT for word in sorted(TIME_WORDS)}
    return {name: weight for name, weight in more.items() if name[0] not in own}
