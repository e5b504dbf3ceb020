"""Generating from text."""

import json

import pytest
import tokenizers

import workbench as wb
from tests.folders.folders import decoder_folder, words, write_json
from workbench.cli import main
from workbench.jobs.real_input import chat
from workbench.jobs.real_input.text import Stream, Text

PROMPT = [1, 900, 17, 2]


@pytest.fixture
def folder(tmp_path):
    return decoder_folder(tmp_path)


@pytest.fixture(scope="module")
def continued():
    return wb.generate("sample:decoder", PROMPT, 6, provider="cpu").tokens[0].tolist()


def test_text_streams_and_stops_at_the_end_token_but_ids_do_not(folder, continued):
    end = continued.index(continued[3])
    write_json(folder / "generation_config.json", eos_token_id=[999, continued[end]])
    pieces = []
    result = wb.generate(folder, words(PROMPT), on_text=pieces.append, provider="cpu")
    assert result.tokens.tolist() == [continued[: end + 1]]
    assert result.text == "".join(pieces) == words(continued[:end])
    assert len(pieces) == end > 1
    assert wb.generate(folder, PROMPT, 6, provider="cpu").tokens.tolist() == [continued]


def test_the_command_applies_the_chat_template(folder, continued, capsys):
    arguments = ["--prompt", "w900 w17", "--chat", "--max-new-tokens", "6", "--provider", "cpu", "--json"]
    assert main(["generate", str(folder / "model.onnx"), *arguments]) == 0
    said = json.loads(capsys.readouterr().out)
    assert (said["tokens"], said["text"]) == (continued, words(continued))
    assert min(said["first_token_ms"], said["tokens_per_second"]) > 0


def test_a_character_of_several_tokens_is_streamed_whole(folder):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: n for n, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    text, pieces = Text(wb.load(folder)), []
    stream = Stream(text, frozenset(), pieces.append)
    for token in text.encode("é 日本"):
        stream.add([token])
    assert (stream.finish(), pieces) == ("é 日本", ["é", " 日", "本"])


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ cycler.__init__.__globals__.os.getcwd() }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'config.json' %}", "no loader"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% if %}", "Expected an expression"),
    ],
)
def test_a_template_cannot_leave_the_sandbox(template, cause):
    with pytest.raises(wb.WorkbenchError, match=f"chat template failed: .*{cause}"):
        chat.render(wb.Progress(), template, [], {})


def test_a_template_has_what_transformers_gives_it():
    template = (
        "{{ bos_token }}{% generation %}{{ messages | tojson }}{%- endgeneration %}{{ strftime_now('%%') }}"
    )
    assert chat.render(wb.Progress(), template, ["<é>"], {"bos_token": "<s>"}) == '<s>["<é>"]%'


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "Give one thing"),
        ({"input_ids": [1], "prompt": "w1"}, "Give one thing"),
        ({"input_ids": [1], "chat": True}, "Only a text prompt"),
        ({"audio": "speech.wav"}, "takes no audio"),
        ({"prompt": ""}, "not empty"),
        ({"prompt": [{"content": "w1"}]}, '"role"'),
        ({"prompt": "w1", "chat": True}, "no chat template"),
    ],
)
def test_bad_requests(folder, arguments, cause):
    write_json(folder / "tokenizer_config.json")
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.generate(folder, provider="cpu", **arguments)
