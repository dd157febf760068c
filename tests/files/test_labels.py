"""Spellings of a machine's name."""

import unicodedata

import numpy as np
import pytest

from epic_rl.labels import label_key

ONE_MACHINE = [
    [7, 7.0, np.int64(7), np.float32(7), "7", "007", "7.00", "7,0", " 7 ", "+7", "#7", "'007", "７", "٧"],
    [120000000000, "1.2E+11"],
    ["tank-7", "Tank 07", "TANK_7", "tank7", "tank\u00a07", "tank\u20137", "tank-7\u200b", "ｔａｎｋ－７"],
    ["Göteborg", unicodedata.normalize("NFD", "Göteborg"), "GOTEBORG", "\ufeffGöteborg"],
    ["Große Mühle", "GROSSE  MÜHLE", "\x1b[1;31mGroße Mühle\x1b[0m"],
]


@pytest.mark.parametrize("spellings", ONE_MACHINE)
def test_spellings_of_one_name_have_one_key(spellings):
    assert len(set(map(label_key, spellings))) == 1


def test_different_names_keep_different_keys():
    names = [0, 7, -7, 70, 0.7, "1-23", "12-3", "123", "A+", "A", "a1b", "ab1", "0e12", "0e34", "カ", "ガ"]
    names += ["1" * 40, "1" * 39 + "2", "1,000", "1", "泵1", "罐1"]
    assert len(set(map(label_key, names))) == len(names)
