"""Where files live by default. Desktop clients start servers in an arbitrary directory, so never there."""

from pathlib import Path

import platformdirs

_APP = "contextengine"


def default_config_file() -> Path:
    return platformdirs.user_config_path(_APP, appauthor=False) / "config.json"


def default_data_dir() -> Path:
    return platformdirs.user_data_path(_APP, appauthor=False)


def download_dir() -> Path:
    """Shared by every data folder, so that nothing is downloaded twice."""
    return platformdirs.user_cache_path(_APP, appauthor=False)
