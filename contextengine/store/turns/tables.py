"""The tables of the SDK's conversations and turns."""

from sqlalchemy import Column, Double, ForeignKey, Index, Integer, Table, Text

from contextengine.store.database import metadata, scoped_columns
from contextengine.store.records.tables import records

BLOCK, SUMMARY, SUMMARY_BLOCK = "block", "summary", "summary-block"
SENT, SENT_IN_A_SESSION = "sent", "sent-in-a-session"


conversations = Table(
    "conversations",
    metadata,
    *scoped_columns(),
    Column("session", Text, nullable=False),
    Column("entity", Text, nullable=False),
    Column("task_state", Text, nullable=False),
    Index("conversations_by_session", "workspace", "session"),
)


def _conversation(*, primary_key: bool) -> Column[str]:
    parent = ForeignKey(conversations.c.id, ondelete="CASCADE")
    return Column("conversation", Text, parent, nullable=False, primary_key=primary_key)


# The messages themselves are records, so that they are recalled, exported and erased as any other.
conversation_messages = Table(
    "conversation_messages",
    metadata,
    Column("seq", Integer, ForeignKey(records.c.seq, ondelete="CASCADE"), primary_key=True),
    _conversation(primary_key=False),
    Column("workspace", Text, nullable=False),
    Index("conversation_messages_in_order", "conversation", "seq"),
)

conversation_chunks = Table(
    "conversation_chunks",
    metadata,
    _conversation(primary_key=True),
    Column("stream", Text, primary_key=True),
    Column("place", Integer, primary_key=True),
    Column("workspace", Text, nullable=False),
    Column("text", Text),
    # The hash of the chunk that stood here in the last finished answer, by which a late repeat of it is known.
    Column("finished_as", Text),
)

# A turn holds no text, so that it outlives an erasure and can name what is gone.
turns = Table(
    "turns",
    metadata,
    *scoped_columns(),
    Column("time", Double, nullable=False),
    Column("names", Text, nullable=False),
    Column("body", Text, nullable=False),
    Index("turns_by_time", "workspace", "time"),
)

# By hash, and so once however many turns repeat it: the text of a block, a rolling summary, or what a request held.
turn_texts = Table(
    "turn_texts",
    metadata,
    *scoped_columns(),
    Column("entity", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("used", Double, nullable=False),
    Column("body", Text, nullable=False),
    Index("turn_texts_by_entity", "workspace", "entity"),
)
