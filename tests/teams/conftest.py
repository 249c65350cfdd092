import os
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from tests.support.home import Home
from tests.support.postgres import new_database
from tests.teams.issuer import IdentityProvider
from tests.teams.support import Client, account_server, add_tokens, serving

SUPPORT = {
    "tools": {
        "allow": ["crm__*", "ce_pipeline", "ce_script", "ce_plan", "ce_status", "ce_search"],
        "deny": ["crm.pay*"],
    },
    "resources": {"deny": ["doc://hr/*"]},
    "prompts": {"deny": ["crm__dismissal", "vault__*"]},
}


@pytest.fixture(scope="session")
def team(tmp_path_factory):
    """Two replicas and a dashboard on one store. Only acme knows the word `orchid`."""
    home = Home(tmp_path_factory.mktemp("team"))
    (home.path / "docs").mkdir()
    (home.path / "docs/plan.md").write_text("# Merger\n\nThe merger is called orchid.\n")
    (home.path / "code").mkdir()
    (home.path / "code/merger.py").write_text("def merger():\n    return 'shared'\n")
    own = {"acme": {"env": {"ACCOUNT": "orchid"}}, "initech": {"env": {"ACCOUNT": "${NO_SUCH_VARIABLE}"}}}
    home.servers = {
        "crm": account_server(workspaces=own, cache={"whoami": 600}, fallback={"broken": "crm__payroll"}),
        "vault": account_server(),
        "orchid": account_server(disabled=True, workspaces={"acme": {"disabled": False}}),
    }
    on_postgres = os.environ.get("TEST_STORE") == "postgresql"
    with IdentityProvider() as issuer, new_database() if on_postgres else nullcontext() as database:
        home.settings |= {
            "database": database,
            "exposure": "stable",
            "result_budget": 1500,
            "repo_roots": [str(home.path / "code")],
            "corpora": {
                "plans": {"path": str(home.path / "docs"), "workspaces": ["acme"]},
                "live": {"tool": "crm__whoami"},
                "pay": {"tool": "crm__payroll"},
            },
            "roles": {"support": SUPPORT, "staff": {}, "*": {"tools": {"allow": []}}},
            "limits": {
                "*": {"calls_per_minute": 10_000},
                "thrifty": {"calls_per_minute": 5},
                "frugal": {"calls_per_minute": 1},
            },
            "jwt": {"issuer": issuer.url, "audience": "contextengine"},
        }
        scopes = ("acme/staff", "globex/staff", "globex/staff", "globex/support", "initech/staff", "thrifty/staff")
        names = ("acme", "globex", "colleague", "support", "initech", "thrifty")
        tokens = dict(zip(names, add_tokens(home, *scopes), strict=True))
        with serving(home, "serve", "serve", "dashboard-serve") as (first, second, dashboard):
            yield SimpleNamespace(
                home=home,
                issuer=issuer,
                tokens=tokens,
                url=first.url,
                other_url=second.url,
                dashboard=dashboard.url,
                client=lambda name: Client(first.url, tokens[name]),
            )
