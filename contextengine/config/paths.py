"""Where files live by default. Desktop clients start servers in an arbitrary directory, so never there."""

from pathlib import Path

import platformdirs

_APP = "contextengine"


def default_config_file() -> Path:
    return platformdirs.user_config_path(_APP, appauthor=False) / "config.json"


def config_file(named: Path | None) -> Path:
    return (named or default_config_file()).expanduser().absolute()


def project_folder(named: Path | None) -> Path | None:
    """None also for a `${workspaceFolder}` that an editor with no folder open has left as it was."""
    return named.expanduser().absolute() if named and "${" not in str(named) else None


def default_data_dir() -> Path:
    return platformdirs.user_data_path(_APP, appauthor=False)


def data_folder(named: Path | None) -> Path:
    return (named or default_data_dir()).expanduser().absolute()


def download_dir() -> Path:
    """Shared by every data folder, so that nothing is downloaded twice."""
    return platformdirs.user_cache_path(_APP, appauthor=False)
