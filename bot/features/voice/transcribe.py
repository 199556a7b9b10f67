"""Writes down the speech on stdin, as a program of its own. With no input it only loads the model.

The arguments are the seconds allowed, the model, and the folder at which its path starts.
"""

import io
import os
import resource
import signal
import sys
from pathlib import Path

MAX_MEMORY = 6 * 2**30
MAX_MINUTES = 10
UNUSABLE = 3
_SAMPLES_A_SECOND = 16_000


class Unusable(Exception):
    """The text is one sentence, for whoever sent the note."""


def transcribe(data: bytes, name: str, folder: Path) -> str:
    from faster_whisper import WhisperModel, decode_audio

    try:
        audio = decode_audio(io.BytesIO(data), _SAMPLES_A_SECOND) if data else None
    except Exception:  # FFmpeg has an error for each way in which a file can be wrong
        raise Unusable("It is not a recording that I can play.") from None
    if audio is not None and len(audio) > MAX_MINUTES * 60 * _SAMPLES_A_SECOND:
        raise Unusable(f"It is longer than {MAX_MINUTES} minutes, the limit.")
    own = folder / os.path.expanduser(name)  # noqa: PTH111 (pathlib's raises on an unknown ~name)
    try:
        model = WhisperModel(str(own) if own.is_dir() else name, "cpu", compute_type="int8")
    except Exception as error:
        raise Unusable(
            f"The speech model could not be loaded ({type(error).__name__}), so the operator "
            "should check voice.model."
        ) from None
    if audio is None:
        return ""
    segments, _ = model.transcribe(audio, vad_filter=True)  # or it makes up words for silence
    if not (text := " ".join(each.text.strip() for each in segments)):
        raise Unusable("I heard no words in it.")
    return text


def main() -> int:
    signal.alarm(int(sys.argv[1]))  # ends this process even if the bot was killed
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    try:
        text, code = transcribe(sys.stdin.buffer.read(), sys.argv[2], Path(sys.argv[3])), 0
    except Unusable as why:
        text, code = str(why), UNUSABLE
    sys.stdout.buffer.write(text.encode(errors="replace"))
    return code


if __name__ == "__main__":
    sys.exit(main())
