import pytest

from contextengine.config.loading import load_config
from contextengine.models.embedder import model_files
from tests.support.home import tool
from tests.support.waiting import eventually


async def test_a_changed_catalog_is_ranked_with_the_vectors_that_it_had(home, four_servers, start, embedding_model):
    async with start(embedding_model=embedding_model) as routes:
        home.scripted("music", [tool("play_song", "Play a song on the speakers.")])
        home.save()
        await routes.engine.runtime.fleet.configure(load_config(home.config, data_dir=home.data))
        await routes.engine.runtime.fleet.connect_all()
        names, _, method = await routes.ask("play a song")
        assert (names[0], method) == ("music__play_song", "hybrid")
        assert (await routes.names("will it rain tomorrow"))[0] == "weather__get_forecast"


async def test_serve_turns_hybrid_from_stored_vectors_without_starting_a_server(
    home, four_servers, start, embedding_model
):
    async with start(embedding_model=embedding_model):
        pass
    async with home.client() as client:

        async def hybrid():
            result = await client.call_tool("ce_route", {"query": "knit woollen socks"})
            return result.meta["contextengine/ranking"] == "hybrid"

        await eventually(hybrid)
    assert [len(home.starts(name)) for name in home.servers] == [1, 1, 1, 1]


@pytest.mark.parametrize("weights", ["model.onnx", "onnx/model_quint8_avx2.onnx"])
async def test_a_model_can_be_a_folder_in_a_usual_layout(home, four_servers, start, embedding_model, weights):
    folder = home.path / "my model"
    (folder / "onnx").mkdir(parents=True)
    for name, file in zip((weights, "tokenizer.json"), model_files(embedding_model, downloads=False), strict=True):
        (folder / name).symlink_to(file)
    async with start(embedding_model=str(folder)) as routes:
        names, _, method = await routes.ask("will it rain tomorrow")
        assert (names[0], method) == ("weather__get_forecast", "hybrid")


async def test_other_weights_in_the_same_folder_get_vectors_of_their_own(home, four_servers, start, embedding_model):
    folder = home.path / "model"
    folder.mkdir()
    weights, tokenizer = model_files(embedding_model, downloads=False)
    (folder / "tokenizer.json").symlink_to(tokenizer)
    counts = []
    for note in (b"", b"", b"\x32\x03new"):  # an ONNX file's description, which makes it another file
        (folder / "model.onnx").write_bytes(weights.read_bytes() + note)
        async with start(embedding_model=str(folder)) as routes:
            assert (await routes.names("will it rain tomorrow"))[0] == "weather__get_forecast"
        counts += home.sql("SELECT count(*) FROM vectors")[0]
    assert counts == [counts[0], counts[0], 2 * counts[0]]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (None, "no such folder"),
        (["model.onnx"], "tokenizer.json is missing"),
        (["tokenizer.json", "model.safetensors"], "ONNX weights"),
        (["tokenizer.json", "model.onnx"], "could not be had"),
    ],
)
async def test_a_model_that_cannot_be_had_leaves_routing_lexical_and_says_why(home, four_servers, start, files, cause):
    folder = home.path / "model"
    for name in files or ():
        folder.mkdir(exist_ok=True)
        (folder / name).write_text("damaged")
    async with start(embedding_model=str(folder)) as routes:
        names, text, method = await routes.ask("read a file")
        assert (names[0], method) == ("files__read_file", "lexical")
        assert cause in text
