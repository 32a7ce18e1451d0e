from pathlib import Path

from hushfit.device.labels import read_labels


def test_a_stored_labels_file_is_read():
    labels = read_labels(Path(__file__).parents[1] / "stored/labels-1/labels.toml")
    assert (labels.title["zh"], labels.maker) == ("睡眠日记", "Example Health")
    assert labels.columns["sleep"]["en"] == "Hours of sleep"
