"""`ce_pack_repo`."""

from contextengine.calls.builtin import Builtin
from contextengine.config.model import Config
from contextengine.models.tokens import Tokenizers


def code_tools(config: Config, tokenizers: Tokenizers) -> list[Builtin]:
    return []
