"""Reading result.json back."""

import json
from pathlib import Path

import pytest

from tfci.errors import UsageError
from tfci.runs.output_folder import read_result, result_json

SAMPLE = json.loads((Path(__file__).parents[1] / "formats/1/result.json").read_text())


def read(folder, document):
    (folder / "result.json").write_text(json.dumps(document))
    return read_result(folder)


def test_a_result_is_read_back_as_it_was_written(tmp_path):
    result = read(tmp_path, SAMPLE)
    result.tests[0].outputs = [str(tmp_path / "logs/t.outputs/outputs.zip")]
    assert all(Path(target.log).is_relative_to(tmp_path) for target in result.failures if target.log)
    text = result_json(result, tmp_path)
    assert str(tmp_path) not in text
    assert read(tmp_path, json.loads(text)) == result


def test_an_argument_that_is_not_utf_8_survives(tmp_path):
    assert read(tmp_path, SAMPLE | {"arguments": ["caf\udce9"]}).arguments == ["caf\udce9"]


def test_a_key_that_a_later_tfci_added_is_ignored(tmp_path):
    assert read(tmp_path, SAMPLE | {"later": 1}) == read(tmp_path, SAMPLE)


@pytest.mark.parametrize(
    "document",
    [
        [],
        {"format": 1},
        SAMPLE | {"rerun_targets": "//x"},
        SAMPLE | {"rerun_mode": "clean"},
        SAMPLE | {"rerun_step": -1},
        SAMPLE | {"arguments": [7]},
        SAMPLE | {"seconds": float("nan")},
        SAMPLE | {"tests": [{"label": "//x", "status": "fine"}]},
    ],
)
def test_a_value_of_the_wrong_type_is_damage(tmp_path, document):
    with pytest.raises(UsageError, match=r"result\.json is damaged"):
        read(tmp_path, document)
