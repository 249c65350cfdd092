"""An edit changes what it names and nothing else, however the file is laid out."""

import json
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextengine.core.errors import ConfigError
from contextengine.setup.edits.changes import FileChange

NAMES = st.text('ab "{}[],/\\é', min_size=1, max_size=4)
VALUES = st.recursive(
    NAMES | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(NAMES, inner), max_leaves=4
)


def edited(file, text, *edits):
    file.write_bytes(text.encode())
    change = FileChange(file)
    for edit in edits:
        change.add(*edit)
    return change.result().decode()


@settings(max_examples=30)
@given(servers=st.dictionaries(NAMES, VALUES, min_size=1), indent=st.sampled_from([None, 0, 2, "\t"]), data=st.data())
def test_any_member_of_any_json_can_be_swapped(tmp_path_factory, servers, indent, data):
    name = data.draw(st.sampled_from(sorted(servers)))
    text = json.dumps({"a": servers, "s": servers, "z": 1}, indent=indent)
    edits = (("s", name), servers[name], None), (("s", "new"), None, {"k": [1]})
    result = edited(tmp_path_factory.getbasetemp() / "any.json", text, *edits)
    others = {key: value for key, value in servers.items() if key != name}
    assert json.loads(result) == {"a": servers, "s": {**others, "new": {"k": [1]}}, "z": 1}


def test_comments_line_ends_and_trailing_commas_stay(tmp_path):
    text = '// {top}\r\n{\r\n\t"s": {\r\n\t\t"a": 1, // it\'s a\r\n\t\t/* b */\r\n\t\t"b": 2,\r\n\t},\r\n}'
    result = edited(tmp_path / "f.json", text, (("s", "b"), 2, None), (("s", "c"), None, [3]))
    assert result == text.replace('"b": 2', '"c": [\r\n\t\t\t3\r\n\t\t]')


@pytest.mark.parametrize(
    "text",
    [
        '[s.a]\nc = 1\n\n# kept\n[t]\nnote = """\n[s.a]\n"""',
        "[s]\na = { c = 1 }\n# kept\n",
        "# kept\ns.a.c = 1\n[t]\nx = 1\n",
        "s = { a = { c = 1 } } # kept\n",
        "[ s . 'a' ] # mine\r\nc = 1\r\n# kept\r\n",
    ],
)
def test_a_table_is_swapped_in_any_toml_form(tmp_path, text):
    new = {"c": "C:\\x", "env": {"A": "1"}}
    result = edited(tmp_path / "f.toml", text, (("s", "a"), {"c": 1}, None), (("s", "new"), None, new))
    assert tomllib.loads(result) == {**tomllib.loads(text), "s": {"new": new}}
    assert "# kept" in result


def test_an_entry_that_has_changed_since_the_plan_is_left_alone(tmp_path):
    with pytest.raises(ConfigError, match="changed meanwhile"):
        edited(tmp_path / "f.json", '{"s": {"a": 2}}', (("s", "a"), 1, None))
