"""What the tests in real clients share."""

import pytest

from tests.support.home import tool


def only(*clients):
    return pytest.mark.parametrize("rig", clients, indirect=True)


def ran(results):
    """Whether each call reached a scripted server."""
    return ['"pid"' in result for result in results]


def answering(text, **more):
    """Arguments that make a scripted tool give this result."""
    return {"result": {"content": [{"type": "text", "text": text}], **more}}


def many_tools(subject, count):
    """Of about the size of real ones."""
    about = "Takes the id of a record and returns its fields, with the date of each change and who made it. " * 7
    return [
        tool(f"{subject}_task_{number}", f"Handles {subject} case {number}. {about}", id="string", limit="integer")
        for number in range(count)
    ]
