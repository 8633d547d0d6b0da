import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.tables.errors import InputError
from auditor.tables.reader import read_table

pytestmark = pytest.mark.filterwarnings("error")

EXPECTED = pd.DataFrame(
    {
        "weight": [61.5, np.nan, 80.25, 72.0, 55.5, 90.75],
        "region": ["north", "south east", None, "north", "west", "west"],
        "age": [30, 41, 52, 63, 74, 85],
    }
)
WRITERS = {
    "data.parquet": lambda frame, path: frame.to_parquet(path),
    "data.xlsx": lambda frame, path: frame.to_excel(path, startrow=2, startcol=1),
    "data.dta": lambda frame, path: frame.to_stata(path, write_index=False),
    "DATA.SAV": pyreadstat.write_sav,
    "data.xpt": pyreadstat.write_xport,
    "data.txt": lambda frame, path: frame.to_csv(path, sep=" ", na_rep="NA", index_label=False),
}


@pytest.mark.parametrize("file_name", WRITERS)
def test_every_format_gives_the_same_frame(tmp_path, file_name):
    WRITERS[file_name](EXPECTED, tmp_path / file_name)
    pd.testing.assert_frame_equal(read_table(tmp_path / file_name), EXPECTED, check_dtype=False)


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    title=st.sampled_from(["", "Survey 2020\n\n", "Survey, wave two; final\n", '"Survey\nA, b, c\n']),
    marker=st.sampled_from(["", "NA", ".", ".a"]),
    index=st.booleans(),
    column_count=st.integers(2, 3),
)
def test_text_variants_give_the_same_frame(
    tmp_path_factory, separator, decimal, title, marker, index, column_count
):
    expected, path = EXPECTED.iloc[:, :column_count], tmp_path_factory.getbasetemp() / "variant.csv"
    path.write_text(title + expected.to_csv(sep=separator, decimal=decimal, na_rep=marker, index=index))
    pd.testing.assert_frame_equal(read_table(path), expected, check_dtype=False)


def test_value_labels_apply_only_if_every_value_has_one(tmp_path):
    labels = {"sex": {1: "female", 2: "male"}, "income": {0: "none"}}
    frame = pd.DataFrame({"sex": [1.0, 2.0], "income": [0.0, 7.5]})
    pyreadstat.write_sav(frame, tmp_path / "data.sav", variable_value_labels=labels)
    assert read_table(tmp_path / "data.sav").to_dict("list") == {
        "sex": ["female", "male"],
        "income": [0, 7.5],
    }


@pytest.mark.parametrize(
    ("file_name", "content", "cause"),
    [
        ("data.csv", b"1.5,2\n3.5,4\n5,6\n", "no header"),
        ("data.csv", b"x,y\n1.5,2\n2.5,3\nhigh,4\n", r"line 4: x \('high'\)"),
        ("data.csv", b"x,x\n1,2\n", "share a name"),
        ("data.csv", b"PAR1\x15", "correct the suffix"),
        *[
            (f"data.{suffix}", b"x,y\n1,2\n", "not a valid")
            for suffix in ("xlsx", "parquet", "dta", "sas7bdat")
        ],
    ],
)
def test_invalid_file_is_rejected_with_its_cause(tmp_path, file_name, content, cause):
    (tmp_path / file_name).write_bytes(content)
    with pytest.raises(InputError, match=f"{file_name}: .*{cause}"):
        read_table(tmp_path / file_name)


def test_workbook_with_two_tables_is_ambiguous(tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx") as workbook:
        for name in ("first", "second"):
            EXPECTED.to_excel(workbook, sheet_name=name)
    with pytest.raises(InputError, match="first, second"):
        read_table(tmp_path / "data.xlsx")
