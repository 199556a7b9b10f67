import httpx
import pytest
from dashboard import PLUGIN, TOKEN, Reader


@pytest.fixture
async def reader(rig, address):
    rig.write("ops.py", PLUGIN)
    rig.configure(http={"listen": address, "token": TOKEN}, bot={"plugins": ["ops.py"]})
    async with httpx.AsyncClient(base_url=f"http://{address}", verify=False, timeout=20) as client:
        yield Reader(rig, client)
