import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.passes import PASSES
from workbench.recipes import expand_sweep, parse_pass

quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("flash-decoding", wb.FlashDecoding(splits="auto")),
        ("flash-decoding:splits=8", wb.FlashDecoding(splits=8)),
        (" Flash_Decoding: splits = AUTO ", wb.FlashDecoding()),
        ("zero-point:dtype=INT8,lossy=True", wb.ZeroPoint(dtype="int8", lossy=True)),
        ('gather-rewrite:skip=/a/b:0,skip="c,d=e"', wb.GatherRewrite(skip=["/a/b:0", "c,d=e"])),
    ],
)
def test_text_form(text, expected):
    assert parse_pass(text) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("flash-decode", "Unknown pass 'flash-decode'. Did you mean 'flash-decoding'"),
        ("flash-decoding:split=4", "Unknown option 'split' of flash-decoding. Did you mean 'splits'"),
        ("flash-decoding:splits=0", "splits must be a whole number from 1"),
        ("flash-decoding:splits=-2", "splits must be"),
        ("flash-decoding:splits=2.5", "splits must be"),
        ("flash-decoding:splits=1,splits=2", "twice"),
        ("flash-decoding:8", "KEY=VALUE"),
        ("zero-point:dtype=int4", "uint8, int8, int32, float16 or float32"),
        ("zero-point:lossy=maybe", "true or false"),
    ],
)
def test_bad_text_names_the_cause(text, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        parse_pass(text)


@pytest.mark.parametrize("splits", [0, -1, 2.5, True, None])
def test_python_options_are_checked_too(splits):
    with pytest.raises(wb.WorkbenchError, match="splits must be"):
        wb.FlashDecoding(splits=splits)


@quick
@given(st.lists(st.text(), max_size=3))
def test_any_node_name_survives_a_recipe(names):
    recipe = wb.Recipe([wb.GatherRewrite(skip=names)])
    assert wb.Recipe.from_text(recipe.to_text()) == recipe


@quick
@given(st.sampled_from([cls.name for cls in PASSES]), st.text('splitskbdye=,:/"\\ 01²-', max_size=20))
def test_any_text_is_read_or_refused(name, options):
    with contextlib.suppress(wb.WorkbenchError):
        parsed = parse_pass(f"{name}:{options}")
        assert parse_pass(str(parsed)) == parsed


def test_a_sweep_is_every_combination_and_leaves_slashes_in_names():
    trials = expand_sweep(["flash-decoding:splits=1/auto,skip=/a/b", "zero-point:dtype=int8/int32"])
    assert [(flash.splits, flash.skip, zero.dtype) for flash, zero in trials] == [
        (splits, ("/a/b",), dtype) for splits in (1, "auto") for dtype in ("int8", "int32")
    ]


def test_a_version_1_file_as_windows_saves_it(tmp_path):
    text = (
        '\ufeff# for the server\r\nversion = 1\r\npasses = ["Flash-Decoding:splits=4", "gather-rewrite"]\r\n'
    )
    (path := tmp_path / "recipe.toml").write_bytes(text.encode())
    assert wb.Recipe.load(path).passes == (wb.FlashDecoding(splits=4), wb.GatherRewrite())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version = 2\npasses = []", "version 2. Upgrade"),
        ("passes = []", "needs `version = 1`"),
        ("version = 1\npasses = [3]", "is not a recipe"),
        ("version = 1\npasses = []\nskip = 1", "Unknown key 'skip'"),
        ("{", "not valid TOML"),
    ],
)
def test_bad_recipe_files(text, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.Recipe.from_text(text)


def test_a_preset_hands_each_option_to_its_pass():
    expected = (wb.FlashDecoding(splits=4), wb.GatherRewrite(), wb.ZeroPoint(dtype="int8"))
    assert wb.Recipe.load("default:splits=4,dtype=int8").passes == expected
    with pytest.raises(wb.WorkbenchError, match="Unknown option 'bits' of the preset"):
        wb.Recipe.load("default:bits=4")


def test_a_saved_model_records_its_recipe_and_replaying_gives_the_same_bytes(tmp_path):
    first = wb.load("sample:decoder").apply("flash-decoding:splits=4", "gather-rewrite", "zero-point")
    saved = first.save(tmp_path / "first.onnx")
    replayed = wb.load("sample:decoder").apply(wb.Recipe.load(saved)).save(tmp_path / "second.onnx")
    assert replayed.read_bytes() == saved.read_bytes()
    later = wb.load(saved).apply("flash-decoding:splits=2").save(tmp_path / "third.onnx")
    assert wb.Recipe.load(later).passes == (*first.recipe.passes, wb.FlashDecoding(splits=2))


def test_a_preset_goes_wherever_a_pass_does():
    model = wb.load("sample:detector")
    assert model.apply("default:splits=4").recipe == wb.Recipe.load("default:splits=4")
    assert wb.Recipe(["LLM_decode", "fp16"]).passes[:-1] == wb.Recipe.load("llm-decode").passes
    assert expand_sweep("default:splits=1/2") == [
        wb.Recipe.load(f"default:splits={n}").passes for n in (1, 2)
    ]
    assert len(wb.Recipe.load("default:" + "skip=a_node," * 50).passes[0].skip) == 50


def test_keys_in_any_letter_case_but_a_models_own_names():
    recipe = wb.Recipe.from_text(
        'VERSION = 1\nPasses = ["STATIC-CACHE:Max-Length=64,SKIP=A", "Fix-Dims:N=2"]'
    )
    assert recipe.passes == (wb.StaticCache(max_length=64, skip=["A"]), wb.FixDims(N=2))
    assert wb.Recipe(["DEFAULT:SPLITS=4"]) == wb.Recipe(["default:splits=4"])
