import numpy as np
import pytest
import torch

from dclfw import Fixed, UserError
from dclfw.testing import check_strategy
from support import matrix_of


@pytest.mark.parametrize(
    "content",
    [
        b"1,0.5\n0,2\n",
        b"\xef\xbb\xbf1;0,5\r\n0;2\r\n\r\n",
        "1\t0.5\n0\t2".encode("utf-16"),
        b"1  0.5\n 0 2",
        b'"1","0.5",\n0,2,',
    ],
)
def test_fixed_reads_csv_as_people_save_it(tmp_path, content):
    (tmp_path / "b.csv").write_bytes(content)
    assert matrix_of(Fixed("b.csv"), (1, 2)).tolist() == [[1, 0.5], [0, 2]]


def test_fixed_reads_npy():
    np.save("b.npy", np.tri(16, dtype=bool))
    check_strategy(Fixed("b.npy"), grids=[(4, 4)])
    assert torch.equal(matrix_of(Fixed("b.npy"), (4, 4)), torch.ones(16, 16, dtype=torch.bool).tril())
    with pytest.raises(UserError, match="Give a 9 x 9 matrix"):
        matrix_of(Fixed("b.npy"), (3, 3))


def test_fixed_never_unpickles():
    np.save("b.npy", np.array([[{}]], dtype=object))
    with pytest.raises(UserError, match="array of numbers"):
        Fixed("b.npy")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,0\n0,1", "line 1, column 1: 'a' is not a number"),
        ("1,0\n0", "line 2: 1 values"),
        ("1,0,0\n0,1,0", "square"),
        ("1,-1\n0,1", "row 1, column 2"),
        ("1,nan\n0,1", "row 1, column 2"),
        ("1,000;0\n0;1", "thousands"),
        ("0,0\n0,0", "only zeros"),
        ("", "empty"),
    ],
)
def test_fixed_names_what_is_wrong(tmp_path, text, message):
    (tmp_path / "b.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        Fixed("b.csv")
