"""Settings from the environment: `route_budget` is `CONTEXTENGINE_ROUTE_BUDGET`."""

import json
import os

from contextengine.config.files.problems import intended_key
from contextengine.config.settings import Settings
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json

PREFIX = "CONTEXTENGINE_"
BLAS_THREADS = "OPENBLAS_DEFAULT_NUM_THREADS"
"""The commands set it for their own process."""
DOWNLOAD_VARIABLES = ("XDG_CACHE_HOME", "TIKTOKEN_CACHE_DIR", "HF_HOME")
"""They say where the vocabulary and the embedding model are."""


def variable_of(setting: str) -> str:
    return PREFIX + setting.upper()


def environment_settings() -> Json:
    """An empty variable counts as unset, because Compose files pass on unset ones that way."""
    written = {name: os.environ.get(variable_of(name), "").strip() for name in Settings.model_fields}
    return {name: _value(name, text) for name, text in written.items() if text}


def misspelt_variables() -> list[str]:
    """Only remarks: Kubernetes, for one, sets variables with our prefix that are no settings."""
    names = (variable.removeprefix(PREFIX).lower() for variable in os.environ if variable.startswith(PREFIX))
    return [
        f"{variable_of(name)} has no effect; did you mean {variable_of(close)}?"
        for name in names
        if name not in Settings.model_fields and (close := intended_key(name, Settings.model_fields))
    ]


def _value(name: str, text: str) -> object:
    if text != "null" and not text.startswith(("[", "{")):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f'{variable_of(name)} is not valid JSON ({error}). Write a list as ["a", "b"].') from None
