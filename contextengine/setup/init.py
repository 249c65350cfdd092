"""`init`: survey the clients, try each server through the proxy, and only then write."""

from pathlib import Path

from contextengine.config.layouts import check_layout
from contextengine.config.loading import load_config, read_settings
from contextengine.config.model import Config
from contextengine.config.servers.entry import ServerEntry
from contextengine.config.servers.proxies import without_loops
from contextengine.config.servers.resolving import resolve_entry
from contextengine.core.errors import ConfigError
from contextengine.runtime.runtime import Runtime
from contextengine.setup.clients import CLIENTS, Client, read_document
from contextengine.setup.edits.changes import write_all
from contextengine.setup.health import check_servers
from contextengine.setup.journal import Journal
from contextengine.setup.plan import InitPlan, InitRequest, Trials, connection_key, make_plan
from contextengine.setup.survey import FoundServer, survey


class Init:
    """One run of `init`. It holds the survey and the results of connecting, from which it makes plans."""

    def __init__(self, config: Path, target: Client | None, project: Path | None) -> None:
        if project and not project.is_dir():
            raise ConfigError(f"{project} is not a folder. Check the path given to --project.")
        folder = project or Path.cwd()
        theirs = [file for client in CLIENTS for file in (client.user_file, folder / (client.project_file or ""))]
        if config.resolve() in [file.resolve() for file in theirs if file != folder]:
            raise ConfigError(f"{config} is a client's own file. For init, --config names the file to write.")
        document = read_document(config)
        check_layout(document, config)
        self.settings = read_settings(document, config, project, {})
        self.survey = survey(folder, target)
        self._journal = Journal.beside(config)
        self._trials = Trials()

    @property
    def project_servers(self) -> list[FoundServer]:
        """Those that would be started if the user agreed."""
        return [found for found in self.survey.found if found.source.project and not found.obstacle]

    def plan(self, request: InitRequest) -> InitPlan:
        return make_plan(request, self.survey, self._journal, self._trials, self.settings)

    def resolve(self, request: InitRequest) -> dict[str, ServerEntry]:
        """The servers to try, by `connection_key`. Those that cannot be tried are noted for the plan."""
        entries: dict[str, ServerEntry] = {}
        config = request.proxy.config
        for outcome in self.plan(request).outcomes:
            key = connection_key(outcome.entry or {})
            if outcome.imported_as and outcome.entry and key not in entries:
                project = outcome.found.source.project or request.project
                try:
                    entry = resolve_entry(outcome.imported_as, outcome.entry, folder=config.parent, project=project)
                    entries[key] = without_loops(entry, config)
                except ConfigError as error:
                    self._trials.results[key] = str(error)
        return entries

    def runtime(self, request: InitRequest) -> Runtime:
        """A runtime for trying the servers. It uses the proxy's data folder, so that the first start is warm."""
        config, tried = request.proxy.config, self.resolve(request).values()
        replaced = {edit.place[-1] for edit in self.plan(request).config.edits} | {entry.name for entry in tried}
        present = load_config(config, project=request.project).servers if read_document(config) else ()
        servers = (*tried, *(entry for entry in present if entry.name not in replaced))
        return Runtime(Config(servers, self.settings, data_dir=request.proxy.data_dir))

    async def connect(self, request: InitRequest, runtime: Runtime) -> None:
        keys = {entry.name: key for key, entry in self.resolve(request).items()}
        edits = self.plan(request).config.edits
        dropped = {edit.place[-1] for edit in edits if edit.after is None and isinstance(edit.before, dict)}
        report = await check_servers(runtime)
        self._trials.dead = dropped | {health.name for health in report if health.state == "failed"}
        self._trials.results.update((keys[health.name], health) for health in report if health.name in keys)
        self._trials.by_name = {health.name: health for health in report}
        self._trials.finished = True


def apply(plan: InitPlan) -> list[Path]:
    """Writes the plan and returns the backups. The client's files come last, so a failure loses no server."""
    for change in plan.client_changes:
        change.result()  # raises, before anything is written, if the file cannot be edited
    plan.config.write(backup=False)
    config = plan.config.file
    try:
        config.chmod(config.stat().st_mode & 0o700)
    except OSError as error:
        raise ConfigError(
            f"Cannot make {config} private: {error.strerror}. Pass --config with a file of your own."
        ) from None
    plan.journal.save(config)
    return write_all(plan.client_changes)
