"""`prepare_context` in an agent's loop. It runs offline: a script stands in for the model, in a throwaway project.

The first step sends the whole pack. Each later one sends only what the agent's own edits changed.
"""

import tempfile
from pathlib import Path

from contextengine import AgentTaskRequest, prepare_context, record_run

TASK = "Add caching to fetch_forecast"
PROJECT = {
    "weather/forecast.py": '''\
import json
from urllib.parse import quote

from weather.transport import download


def fetch_forecast(city):
    """The coming week's forecast for a city, one entry for each day."""
    days = json.loads(download(f"/forecast/{quote(city)}"))["days"]
    return [summarise(day) for day in days]


def summarise(day):
    low, high = min(day["hourly"]), max(day["hourly"])
    return {"date": day["date"], "low": low, "high": high, "frost": low <= 0}


def warmest_day(city):
    return max(fetch_forecast(city), key=lambda day: day["high"])["date"]
''',
    "weather/transport.py": "def download(path):\n    return SESSION.get(BASE_URL + path).text\n",
    "billing/invoices.py": "def total(lines):\n    return sum(line.price for line in lines)\n",
}
SCRIPT = [("import json\n", "import json\nfrom functools import cache\n"), ("def fetch_", "@cache\ndef fetch_")]


def model(messages):
    """Put a real model here. This one answers with the next edit of its script, and then with None."""
    done = sum(message["role"] == "assistant" for message in messages)
    return ("weather/forecast.py", *SCRIPT[done]) if done < len(SCRIPT) else None


def work(repo, state):
    messages, previous = [{"role": "user", "content": TASK}], None
    for step in range(1, 10):
        request = AgentTaskRequest(TASK, repo, max_tokens=2000, delta_from=previous, metadata={"step": step})
        context = prepare_context(request, data_dir=state, max_quality_risk_level="medium")
        if not context.policy_result["passed"]:
            raise SystemExit(" ".join(context.policy_result["violations"]))
        previous = record_run(context, state / f"step-{step}.json")

        news = context.run_artifact.get("delta", context.run_artifact)
        parts, tokens = news["compressed_context"], news["budget"]["estimated_input_tokens"]
        messages.append({"role": "user", "content": "\n".join(part["text"] for part in parts)})
        print(f"Step {step}: sent {tokens} of the pack's {context.metadata['estimated_input_tokens']} tokens")

        if (edit := model(messages)) is None:
            return
        path, old, new = edit
        (repo / path).write_text((repo / path).read_text().replace(old, new, 1))
        messages.append({"role": "assistant", "content": f"Edited {path}."})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        for name, text in PROJECT.items():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_text(text)
        work(project, Path(folder, "state"))
        print((project / "weather/forecast.py").read_text().partition('    """')[0], end="")
