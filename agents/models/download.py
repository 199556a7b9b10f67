"""Finds a local model's files, and fetches them from Hugging Face with progress."""

import asyncio
import json
import os
import re
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from trunkline.agents.models.errors import ModelError
from trunkline.bindings.paths import from_home

if TYPE_CHECKING:
    from huggingface_hub.errors import HfHubHTTPError

OPTIONAL = ("chat_template.jinja", "generation_config.json", "tokenizer_config.json")
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
"""Names the files of weights that are split into several."""
EXPLAINED = 44
"""The download's exit status when the last line of its stderr says why it failed."""


def on_disk(source: str) -> Path | None:
    """Return the model's folder, if it is there and whole. This never uses the network."""
    folder = from_home(source)
    if source and folder.is_dir():
        return folder.resolve()

    from huggingface_hub import errors, snapshot_download

    try:
        # Where a listing is cached, this also refuses a folder that lacks an optional file.
        cached = snapshot_download(source, allow_patterns=list(OPTIONAL), local_files_only=True)
    except errors.LocalEntryNotFoundError:
        return None
    except errors.HFValidationError:
        raise ModelError(
            f"local/{source} names no model: after local/ put a folder that exists, "
            "or OWNER/NAME from Hugging Face."
        ) from None
    return Path(cached) if _is_whole(Path(cached)) else None


async def download(repo: str) -> Path:
    """Download in a child process: the hub's threads cannot be stopped, and exit waits for them."""
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-c", f"from {__name__} import _main; _main()", repo),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    assert child.stdout
    assert child.stderr
    try:
        _, log = await asyncio.gather(_show_progress(repo, child.stdout), child.stderr.read())
        await child.wait()
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()

    if child.returncode == 0 and (folder := await asyncio.to_thread(on_disk, repo)):
        return folder
    detail = log.decode(errors="replace")
    failure = f"The download of {repo} ended early, with status {child.returncode}. Try again."
    if child.returncode == EXPLAINED:
        failure = detail.splitlines()[-1]
    raise ModelError(failure, detail=detail[-1000:])


async def _show_progress(repo: str, counts: asyncio.StreamReader) -> None:
    # Under a live display, stderr is a stand-in that takes only whole lines.
    redraw = sys.stderr.isatty() and sys.stderr is sys.__stderr__
    start, end, pause = ("\r", "", 0.1) if redraw else ("", "\n", 3.0)
    line = shown = f"Downloading {repo}"
    shown_at, most = time.monotonic(), 0
    print(line, end=end, file=sys.stderr, flush=True)
    try:
        async for count in counts:
            done, total = map(int, count.split())
            most = max(most, done)
            line = f"Downloading {repo}: {most / 1e6:.0f} of {max(most, total) / 1e6:.0f} MB"
            if line != shown and time.monotonic() - shown_at > pause:
                print(start + line, end=end, file=sys.stderr, flush=True)
                shown, shown_at = line, time.monotonic()
    finally:
        if redraw or line != shown:
            print(start + line, file=sys.stderr, flush=True)


def _is_whole(folder: Path) -> bool:
    """Say whether a download finished. Optional files come first, so they need no check."""
    weights = [WEIGHTS]
    if not (folder / WEIGHTS).exists():
        with suppress(OSError, ValueError, LookupError):  # the download says what is wrong with it
            weights = _shards(folder / INDEX)
    return all((folder / name).exists() for name in ("config.json", "tokenizer.json", *weights))


def _shards(index: Path) -> list[str]:
    return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))


def _main() -> None:
    """Download, in the child process. It prints the bytes so far and the bytes in all."""
    try:
        _fetch(sys.argv[1])
    except Exception as error:
        traceback.print_exc()
        print(_explain(sys.argv[1], error), file=sys.stderr)
        sys.exit(EXPLAINED)


def _fetch(repo: str) -> None:
    """Ask for each file by name, since some mirrors of the hub cannot list a model's files."""
    from huggingface_hub import hf_hub_download
    from tqdm import tqdm  # type: ignore[import-untyped]

    def size(name: str) -> int:
        return hf_hub_download(repo, name, dry_run=True).file_size or 0

    def offered(name: str) -> bool:
        try:
            size(name)
        except Exception as error:
            if (refusal := _http_error(error)) and refusal.response.status_code in (403, 404):
                return False
            raise
        return True

    hf_hub_download(repo, "config.json")
    for name in (*filter(offered, OPTIONAL), "tokenizer.json"):
        hf_hub_download(repo, name)
    weights = [WEIGHTS]
    if not offered(WEIGHTS) and offered(INDEX):
        weights = _shards(Path(hf_hub_download(repo, INDEX)))
    sizes = {name: size(name) for name in weights}
    done = 0

    def report(count: float) -> None:
        os.write(1, f"{int(count)} {sum(sizes.values())}\n".encode())

    class Counts(tqdm):  # type: ignore[misc]
        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            report(done + self.n)

    for name in weights:
        hf_hub_download(repo, name, tqdm_class=Counts)
        done += sizes[name]
        report(done)


def _http_error(error: BaseException) -> "HfHubHTTPError | None":
    """Find the hub's answer, which its library mostly wraps in "check your connection"."""
    from huggingface_hub.errors import HfHubHTTPError

    return next((e for e in (error, error.__cause__) if isinstance(e, HfHubHTTPError)), None)


def _explain(repo: str, error: Exception) -> str:
    """Say why a download failed, in one line. It quotes no URL, which may hold a key."""
    from huggingface_hub import errors

    if isinstance(error, errors.RepositoryNotFoundError):
        return f"Hugging Face offers no model {repo}: check its name, or set HF_TOKEN if gated."
    if refusal := _http_error(error):
        response = refusal.response
        file = response.url.path.rpartition("/")[2]
        cause = f"the hub answered {response.status_code} {response.reason_phrase} for {file}"
        if response.status_code in (403, 404):
            cause += ". Check the model's name, and that it has that file"
    else:
        inner = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
        words = f"{type(inner or error).__name__}: {inner or error}"
        cause = " ".join(re.sub(r"\w+://\S+", "the hub", words).split())[:300].rstrip(".")
    return f"{repo} could not be downloaded: {cause}."
