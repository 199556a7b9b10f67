"""The folder in which a bot keeps its data."""

import stat


async def test_the_data_directory_is_private_even_if_it_was_not(rig, telegram):
    (rig.folder / "data").mkdir(mode=0o755)
    await rig.start()
    paths = [rig.folder / "data", *rig.folder.glob("data/trunkline.db*")]
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths if path.is_file()} == {0}
    assert stat.S_IMODE(paths[0].stat().st_mode) == 0o700
