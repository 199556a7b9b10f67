"""Says whether the hub refuses the starter model, which excuses the checks that need it.

It asks without the product's code, so that a fault in our download cannot excuse itself.
As a script it prints the refusal, or nothing.
"""

import os

import httpx

from trunkline.agents.models.catalog import STARTER


def refusal():
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    folder = f"{hub}/{STARTER.removeprefix('local/')}/resolve/main"
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        try:
            with httpx.stream("GET", f"{folder}/{name}", follow_redirects=True, timeout=30) as got:
                if got.is_error:
                    return f"The hub answers {got.status_code} for {name} of the starter model."
        except httpx.TransportError as error:
            return f"The hub of the starter model cannot be reached: {type(error).__name__}."


if __name__ == "__main__":
    print(refusal() or "")
