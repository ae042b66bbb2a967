"""Writing loses nothing of the user's, and keeps no needless copy of dclfw's own files."""

import random
import shutil
from pathlib import Path

import pytest

from dclfw.base.errors import WriteError
from dclfw.base.files import place_for, remove_own, replacing, write_text
from dclfw.base.ledger import Ledger


def texts_in(folder):
    return {path.name: path.read_text() for path in Path(folder).glob("[!.]*")}


@pytest.mark.parametrize("seed", range(5))
def test_any_sequence_of_writes_edits_and_moves_keeps_exactly_the_users_texts(seed):
    rng = random.Random(seed)
    folder = Path("start")
    Ledger(folder).begin()
    users = set()
    for step in range(60):
        path = folder / rng.choice(["a.txt", "a b%.txt", "ü.txt"])
        action = rng.choice(["write", "rotate", "place", "remove", "edit", "move"])
        if action == "write":
            write_text(path, f"dclfw {step}")
            assert path.read_text() == f"dclfw {step}"
        elif action == "rotate":
            with replacing(path, backup=folder / "backup.txt") as file:
                file.write(f"dclfw {step}".encode())
        elif action == "place":
            before = texts_in(folder)
            write_text(place_for(path), f"dclfw {step}")
            assert {item for item in before.items() if item[1] in users} <= texts_in(folder).items()
        elif action == "remove":
            remove_own(path)
        elif action == "edit":
            users.discard(texts_in(folder).get(path.name))
            users.add(f"user {step}")
            path.write_text(f"user {step}")
        else:
            folder = Path(shutil.move(folder, f"moved{step}"))
        texts = texts_in(folder)
        assert {text for text in texts.values() if text.startswith("user")} == users
        assert all(text in users for name, text in texts.items() if "-kept-" in name)


def test_a_crash_before_the_rename_leaves_the_old_file_dclfws_own(monkeypatch):
    path = place_for(Path("out/a.txt"))
    write_text(path, "first")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", lambda *args: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            write_text(path, "second")
    write_text(path, "third")
    assert texts_in("out") == {"a.txt": "third"}


def test_a_users_link_is_kept_and_its_target_is_not_written_to():
    Path("target").write_text("mine")
    Path("a.txt").symlink_to("target")
    write_text(Path("a.txt"), "new")
    assert texts_in(".") == {"target": "mine", "a-kept-1.txt": "mine", "a.txt": "new"}


def test_a_file_in_the_place_of_a_folder_is_a_write_error():
    Path("folder").write_text("mine")
    with pytest.raises(WriteError):
        write_text(Path("folder/result.txt"), "new")
