import pytest

from tests.clients.rig import RIGS, why_unavailable


@pytest.fixture(params=RIGS)
def rig(request, tmp_path):
    if reason := why_unavailable():
        pytest.skip(reason)
    return RIGS[request.param](tmp_path)
