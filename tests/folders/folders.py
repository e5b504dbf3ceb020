"""Small whole models."""

import json

import tokenizers

import workbench as wb

TEMPLATE = "{% for m in messages %}w1 {{ m.content }} {% endfor %}{% if add_generation_prompt %}w2{% endif %}"


def write_json(path, **content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def write_tokenizer(folder, size):
    """The token with the id 7 is the word w7."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(size)}, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(
        folder / "tokenizer_config.json", chat_template=TEMPLATE, tokenizer_class="PreTrainedTokenizerFast"
    )


def decoder_folder(folder):
    decoder = wb.load("sample:decoder")
    decoder.save(folder / "model.onnx")
    write_tokenizer(folder, decoder.ir.graph.outputs[0].shape[-1])
    write_json(folder / "config.json", model_type="llama")
    return folder


def words(ids):
    return " ".join(f"w{one}" for one in ids)
