"""Images and sounds as a model's input."""

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.folders.folders import write_json
from tests.helpers import parse
from workbench.jobs.real_input.audio import SoundPreprocessor
from workbench.jobs.tasks.media import read_clips


@pytest.fixture
def by_colour(tmp_path):
    body = "m = GlobalAveragePool(pixel_values)  logits = Flatten(m)"
    parse(f"g (float[n, 3, 8, 8] pixel_values) => (float[n, 3] logits) {{ {body} }}").save(
        tmp_path / "m/model.onnx"
    )
    write_json(tmp_path / "m/config.json", model_type="vit", id2label={0: "red", 1: "green", 2: "blue"})
    return tmp_path / "m"


@pytest.mark.exports
def test_a_folder_of_images_is_prepared_and_labelled(by_colour, tmp_path):
    for colour, folder in [("red", "red"), ("blue", "Blue"), ("green", "green"), ("red", "green")]:
        (tmp_path / "images" / folder).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (30, 20), colour).save(tmp_path / "images" / folder / f"{colour}.JPG")
    with pytest.raises(wb.WorkbenchError, match=r"no preprocessor_config\.json"):
        wb.evaluate(by_colour, by_colour, tmp_path / "images")
    write_json(by_colour / "preprocessor_config.json", image_processor_type="ViTImageProcessor", size=8)
    assert wb.evaluate(by_colour, by_colour, tmp_path / "images").score("accuracy").after == 75


@pytest.mark.exports
def test_a_sound_is_mixed_down_and_resampled(by_colour, tmp_path):
    import soundfile

    write_json(
        by_colour / "preprocessor_config.json",
        feature_extractor_type="Wav2Vec2FeatureExtractor",
        sampling_rate=16000,
        do_normalize=False,
    )
    tone = np.sin(2 * np.pi * 440 * np.arange(44100) / 44100)
    soundfile.write(tmp_path / "a.flac", np.stack([0.8 * tone, 0 * tone], axis=1), 44100)
    preprocessor = SoundPreprocessor(wb.load(by_colour))
    (samples,) = preprocessor.features(tmp_path / "a.flac")["input_values"]
    assert (len(samples), np.abs(np.fft.rfft(samples)).argmax()) == (16000, 440)
    assert samples[100:-100].max() == pytest.approx(0.4, abs=0.01)
    with pytest.raises(wb.WorkbenchError, match="as sound"):
        preprocessor.features(by_colour / "config.json")


def test_transcripts_beside_the_clips_or_in_a_table(tmp_path):
    for name in ("a.wav", "b.wav", "._a.wav"):
        (tmp_path / name).touch()
    (tmp_path / "a.txt").write_text("One.\n")
    (tmp_path / "metadata.csv").write_text('\ufefffile_name,transcription\r\nb.wav,"Two, three"\r\n', "utf-8")
    assert [(c.name, c.transcript) for c in read_clips(tmp_path, None)] == [
        ("a.wav", "One."),
        ("b.wav", "Two, three"),
    ]
