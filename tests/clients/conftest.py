import pytest

from tests.clients.rig import RIGS, why_unavailable
from tests.hooks.support import PATIENT


@pytest.fixture(params=RIGS)
def rig(request, tmp_path, tmp_path_factory):
    if reason := why_unavailable():
        pytest.skip(reason)
    rig = RIGS[request.param](tmp_path)
    # Gemini CLI would otherwise compile its whole bundle at every start.
    rig.environment["NODE_COMPILE_CACHE"] = str(tmp_path_factory.getbasetemp() / "node-compile-cache")
    rig.environment |= PATIENT
    return rig
