import httpx
import pytest
from dashboard import PLUGIN, TOKEN, Reader


@pytest.fixture
async def reader(rig, address):
    rig.write("ops.py", PLUGIN)
    http = {"listen": address, "token": TOKEN, "public_url": f"http://{address}"}
    rig.configure(http=http, bot={"plugins": ["ops.py"]})
    async with httpx.AsyncClient(base_url=f"http://{address}", verify=False, timeout=20) as client:
        yield (reader := Reader(rig, client))
        for other in reader.others:
            await other.aclose()
