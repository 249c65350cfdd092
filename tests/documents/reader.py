"""Writing a corpus, and reading what a search says."""

from contextengine.core.tools import result_text


def write(folder, files):
    for name, content in files.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
    return {"path": folder.name}


class Answer:
    def __init__(self, result):
        self.text = result_text(result)
        self.failed = result.get("isError", False)
        self.passages = result.get("_meta", {}).get("contextengine/passages", [])
        self.ranking = result.get("_meta", {}).get("contextengine/ranking")
        self.sources = [passage["source"] for passage in self.passages]
        self.corpora = [passage["corpus"] for passage in self.passages]

    @property
    def body(self):
        """Without the first line."""
        return self.text.partition("\n\n")[2]
