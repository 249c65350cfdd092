"""What routing derives from one view of the catalog. Each view has its own, so that no role sees another's tools."""

from contextengine.catalog.inventory import View
from contextengine.config.settings import Settings
from contextengine.models.embedder import Embedder
from contextengine.models.llm import LanguageModels
from contextengine.models.tokens import Tokenizers
from contextengine.routing.finder import ToolFinder
from contextengine.routing.index.indexer import Indexer
from contextengine.routing.llm.chooser import Chooser
from contextengine.routing.llm.hierarchy import Hierarchies
from contextengine.routing.render.composer import Composer
from contextengine.routing.render.costs import ListingCost
from contextengine.routing.usage.learning import Learner
from contextengine.store.catalog.vectors import VectorCache
from contextengine.store.database import Database


class RouterState:
    """The index, ranker and renderer for one view of the catalog."""

    def __init__(
        self,
        view: View,
        like: "RouterState | None",
        *,
        settings: Settings,
        database: Database,
        tokenizers: Tokenizers,
        embedder: Embedder,
        models: LanguageModels,
        learner: Learner,
    ) -> None:
        """The tools that it has in common with `like` have their vectors from the start."""
        self.view = view
        self.indexer: Indexer = Indexer(view, embedder, VectorCache(database), like.indexer if like else None)
        self.hierarchies = Hierarchies(settings, models, database)
        self.finder = ToolFinder(view, embedder, Chooser(settings, models, self.hierarchies), learner)
        self.composer = Composer(settings, view, tokenizers, embedder, self.hierarchies)
        self.listing_cost = ListingCost()
