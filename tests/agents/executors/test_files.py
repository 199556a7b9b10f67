import asyncio
import os
import re
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trunkline.agents.executors.files import number_lines
from trunkline.agents.tools.tool import ToolError

BOM = b"\xef\xbb\xbf"


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


def tree(cwd):
    return {str(p.relative_to(cwd)): p.is_file() and p.read_bytes() for p in cwd.rglob("*")}


async def test_read_numbers_a_range_and_says_how_to_go_on(tools, cwd):
    (cwd / "a.txt").write_bytes(BOM + "one\r\ntwo\u2028still\r\nthree\r\nfour".encode())
    assert await tools("read", path="a.txt", limit=2, offset=None) == (
        "1\tone\n2\ttwo\u2028still\n[There are 4 lines. Continue with offset=3.]"
    )
    assert await tools("read", path=str(cwd / "a.txt"), offset=3) == "3\tthree\n4\tfour"
    with pytest.raises(ToolError, match="the last is line 4"):
        await tools("read", path="a.txt", offset=5)


@given(st.lists(st.text("ab\t", max_size=40), min_size=1, max_size=12), st.integers(1, 5))
def test_following_the_pages_gives_every_character_once(lines, limit):
    seen = [""] * len(lines)
    place = {"offset": 1}
    while place:
        page = number_lines("\n".join(lines) + "\n", limit=limit, room=10, **place)
        for number, text in re.findall(r"^(\d+)\t(.*)$", page, re.MULTILINE):
            seen[int(number) - 1] += text
        place = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", page)}
    assert seen == lines


async def test_the_end_of_a_very_long_line_can_be_read(tools, cwd):
    (cwd / "a.json").write_text("x" * 3_000_000 + "end")
    assert len(await tools("read", path="a.json")) < 30_000
    assert await tools("read", path="a.json", column=3_000_001) == "1\tend"


async def test_read_attaches_an_image_whatever_its_name(tools, cwd):
    data = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 2, 2)
    (cwd / "chart.txt").write_bytes(data)
    (file,) = (await tools.run("read", path="chart.txt")).files
    assert (file.name, file.media_type, file.data) == ("chart.txt", "image/png", data)


async def test_read_lists_a_directory_even_with_names_that_are_not_utf8(tools, cwd):
    (cwd / "src").mkdir()
    (cwd / os.fsdecode(b"caf\xe9")).touch()
    assert await tools("read", path=".") == "1\tcaf\ufffd\n2\tsrc/"


@pytest.mark.parametrize(
    ("name", "arguments", "complaint"),
    [
        ("read", {"path": "missing"}, "missing: No such file"),
        ("read", {"path": "binary"}, "binary, or UTF-16"),
        ("read", {"path": "huge"}, "over 20 MiB"),
        ("read", {"path": "a\0b"}, "NUL"),
        ("read", {"path": "x" * 300}, "too long"),
        ("read", {"file": "a"}, "path: Field required"),
        ("read", {"path": "a", "offset": 0}, "offset"),
        ("write", {"path": ".", "content": ""}, "is a directory"),
        ("write", {"path": "a/b", "content": ""}, "Not a directory"),
        ("write", {"path": "b", "content": "\ud800"}, "content"),
        ("edit", {"path": "a", "old_string": "", "new_string": "y"}, "old_string"),
        ("edit", {"path": "a", "old_string": "x", "new_string": "y"}, "more than once"),
        ("edit", {"path": "a", "old_string": "1\tx", "new_string": "y"}, "line numbers"),
        ("edit", {"path": "a", "old_string": "x  x", "new_string": "y"}, "other whitespace"),
        ("edit", {"path": "binary", "old_string": "h", "new_string": "y"}, "binary"),
        ("bash", {"command": "true", "timeout": 120_000}, "3600"),
    ],
)
async def test_a_bad_call_gets_an_error_that_names_the_cause(
    tools, cwd, name, arguments, complaint
):
    (cwd / "a").write_text("x x\n")
    (cwd / "binary").write_text("hello", encoding="utf-16")
    (cwd / "huge").touch()
    os.truncate(cwd / "huge", 21 * 1024 * 1024)
    with pytest.raises(ToolError, match=complaint):
        await tools(name, **arguments)
    assert (cwd / "a").read_text() == "x x\n"


async def test_write_makes_directories_and_leaves_nothing_else(tools, cwd):
    assert await tools("write", path="a/b/c.txt", content="é\n") == "Created a/b/c.txt."
    assert tree(cwd) == {"a": False, "a/b": False, "a/b/c.txt": "é\n".encode()}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("write", {"path": "a", "content": "one\n2\n2½\nthree"}),
        ("edit", {"path": "a", "old_string": "one\ntwo", "new_string": "one\n2\n2½"}),
        ("edit", {"path": "a", "old_string": "two\r\n", "new_string": "2\r\n2½\r\n"}),
        ("multiedit", {"path": "a", "edits": [{"old_string": "two", "new_string": "2\n2½"}]}),
        ("apply_patch", {"patch": patch("*** Update File: a", " one", "-two", "+2", "+2½")}),
    ],
)
async def test_a_change_keeps_line_ends_the_bom_and_the_mode(tools, cwd, name, arguments):
    (cwd / "a").write_bytes(BOM + b"one\r\ntwo\r\nthree")
    (cwd / "a").chmod(0o751)
    await tools(name, **arguments)
    assert (cwd / "a").read_bytes() == BOM + "one\r\n2\r\n2½\r\nthree".encode()
    assert (cwd / "a").stat().st_mode & 0o777 == 0o751


@given(st.lists(st.sampled_from([b"a", b"\n", b"\r\n", b"\r", b"\xe9", b"\xc3", BOM]), max_size=16))
async def test_a_change_leaves_every_other_byte_alone(tools, cwd, pieces):
    head, tail = b"".join(pieces[::2]) + b"\n", b"\n" + b"".join(pieces[1::2])
    (cwd / "a").write_bytes(head + b"OLD" + tail)
    await tools("edit", path="a", old_string="OLD", new_string="MID")
    await tools("apply_patch", patch=patch("*** Update File: a", "-MID", "+NEW"))
    assert (cwd / "a").read_bytes() == head + b"NEW" + tail


async def test_replace_all_follows_the_line_ends_at_each_place(tools, cwd):
    (cwd / "a").write_bytes(b"x\r\ny\nx\n")
    await tools("edit", path="a", old_string="x", new_string="1\n2", replace_all=True)
    assert (cwd / "a").read_bytes() == b"1\r\n2\r\ny\n1\n2\n"


async def test_multiedit_makes_all_edits_in_order_or_none(tools, cwd):
    (cwd / "a").write_text("one")
    edits = [{"old_string": "one", "new_string": "two"}, {"old_string": "two", "new_string": "3"}]
    with pytest.raises(ToolError, match="In edit 3"):
        await tools("multiedit", path="a", edits=[*edits, edits[0]])
    assert (cwd / "a").read_text() == "one"
    await tools("multiedit", path="a", edits=edits)
    assert (cwd / "a").read_text() == "3"


async def test_edits_made_at_once_all_count(tools, cwd):
    (cwd / "a").write_text("".join(f"<{n}>" for n in range(20)))
    await asyncio.gather(
        *(tools("edit", path="a", old_string=f"<{n}>", new_string="x") for n in range(20))
    )
    assert (cwd / "a").read_text() == "x" * 20


async def test_a_patch_adds_changes_moves_and_deletes(tools, cwd):
    (cwd / "app.py").write_text("def a():\n    pass\n\ndef b():\n    pass\n")
    (cwd / "app.py").chmod(0o755)
    (cwd / "old").touch()
    text = patch(
        *("*** Add File: docs/new.md", "+hello", "+"),
        *("*** Update File: app.py", "*** Move to: src/main.py"),
        *("@@ def b():", "-    pass", "+    return 1", ""),
        "*** Delete File: old",
    ).replace("\n", "\r\n")
    touched = ["docs/new.md", "app.py", "src/main.py", "old"]
    assert await tools.subjects("apply_patch", patch=text) == touched
    await tools("apply_patch", patch=text)
    assert tree(cwd) == {
        "docs": False,
        "docs/new.md": b"hello\n\n",
        "src": False,
        "src/main.py": b"def a():\n    pass\n\ndef b():\n    return 1\n",
    }
    assert (cwd / "src/main.py").stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize(
    ("before", "hunk", "after"),
    [
        ("x\ny\nx\n", ["-x", "+z", "*** End of File"], "x\ny\nz\n"),
        ("x\nx\n", ["@@", "-x", "+1", "@@", "-x", "+2"], "1\n2\n"),
        ("a\nf\nx\nb\nf\nx\n", ["@@ b", "@@ f", "-x", "+y"], "a\nf\nx\nb\nf\ny\n"),
        ("f\nx\n", ["@@ f", " f", "-x", "+y"], "f\ny\n"),
        ("f\nx\n", ["@@ f", "+new"], "f\nnew\nx\n"),
        ("x", ["@@", "+last"], "x\nlast"),
        ("", ["+first"], "first\n"),
        ("x\n", ["-x"], ""),
        ("a\n\nb\n", ["@@ -1,3 +1,3 @@", " a", "", "-b", "+c"], "a\n\nc\n"),
        ("\tit’s  \nx\n", ["   it's", "-x", "+y"], "\tit’s  \ny\n"),
        ("  x\nx\n", ["-x", "+y"], "  x\ny\n"),
    ],
)
async def test_a_hunk_lands_where_a_model_means_it(tools, cwd, before, hunk, after):
    (cwd / "a").write_text(before)
    await tools("apply_patch", patch=patch("*** Update File: a", *hunk))
    assert (cwd / "a").read_text() == after


@pytest.mark.parametrize(
    ("ending", "complaint"),
    [
        (["*** Update File: b", "-absent"], "not in the file"),
        (["*** Update File: b", "no mark"], "Line 8 of the patch"),
        (["*** Update File: b"], "no changes"),
        (["*** Update File: b", "*** Move to: a"], "exists already"),
        (["*** Add File: b", "+x"], "exists already"),
        (["*** Delete File: absent"], "no such file"),
        (["*** Delete File: link"], "symlink"),
        (["*** Add File: ../theirs/x", "+x"], "outside"),
        (["*** Add File: new/deep/file/below", "+fails only on the disk"], "Not a directory"),
    ],
)
async def test_a_patch_that_fails_anywhere_changes_nothing(tools, cwd, ending, complaint):
    (cwd / "a").write_text("a\n")
    (cwd / "b").write_text("b\n")
    (cwd / "link").symlink_to("b")
    before = tree(cwd)
    start = ["*** Update File: a", "-a", "+changed", "*** Add File: new/deep/file", "+x"]
    with pytest.raises(ToolError, match=complaint):
        await tools("apply_patch", patch=patch(*start, *ending))
    assert tree(cwd) == before


async def test_a_patch_that_was_cut_off_is_refused(tools):
    with pytest.raises(ToolError, match="End Patch"):
        await tools("apply_patch", patch="*** Begin Patch\n*** Add File: a\n+half")
