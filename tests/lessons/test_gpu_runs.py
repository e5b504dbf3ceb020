import pytest

import workbench as wb
from workbench.lessons import GPU, build, gpu
from workbench.passes import PASSES

DIMS = {"rows": 2}


def gather(indices):
    return build("g (float[rows, 4] x) => (float[rows, 2] y) { y = Gather<axis = 1>(x, i) }", i=indices)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """A live run, with the CPU standing in for the card, and the folder that it was saved in."""
    folder, model = tmp_path_factory.mktemp("recorded"), gather([0, 2])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpu, "PROVIDER", "cpu")
        patch.setattr(gpu, "_cuda_works", lambda: True)
        recorder = GPU()
        live = recorder.compare(model, model.apply("gather-rewrite"), DIMS)
    recorder.save(folder / "lesson.jsonl")
    return live, folder


@pytest.fixture
def replay(recording, monkeypatch):
    monkeypatch.setattr(gpu, "RECORDINGS", recording[1])
    monkeypatch.setattr(gpu, "_cuda_works", lambda: False)
    return GPU()


def test_a_replay_has_the_live_figures_and_says_that_it_is_recorded(recording, replay):
    live, model = recording[0], gather([0, 2])
    replayed = replay.compare(model, model.apply("gather-rewrite"), DIMS)
    assert replayed.latency == live.latency
    assert ("Measured on" in repr(live), "Recorded" in repr(replayed)) == (True, True)


@pytest.mark.parametrize(
    ("indices", "passes", "dims"),
    [([0, 1], "gather-rewrite", DIMS), ([0, 2], "cleanup", DIMS), ([0, 2], "gather-rewrite", {"rows": 3})],
)
def test_a_recording_does_not_stand_for_another_run(replay, indices, passes, dims):
    model = gather(indices)
    with pytest.raises(wb.WorkbenchError, match="no GPU run was recorded"):
        replay.compare(model, model.apply(passes), dims)


def test_a_readers_pass_is_known_by_its_graph_and_not_by_its_options(replay, request):
    def applied(operator, **options):
        class Mine(wb.NodePass):
            name = "mine"
            __annotations__ = dict.fromkeys(options, bool)
            vars().update(options)

            def match(self, node, facts):
                return node

            def rewrite(self, node, edit):
                edit.replace(node.outputs[0], edit.before(node).op(operator, *node.inputs))
                return operator

        return model.apply(wb.register(Mine)())

    request.addfinalizer(PASSES.pop)
    model = build("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    assert gpu._identity(applied("Abs")) == gpu._identity(
        applied("Abs", verbose=wb.option(True, "Say more."))
    )
    assert gpu._identity(applied("Abs")) != gpu._identity(applied("Neg"))
    with pytest.raises(wb.WorkbenchError, match="If you changed what mine builds"):
        replay.compare(model, applied("Neg"))
