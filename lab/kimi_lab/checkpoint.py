"""A stand-in checkpoint: K3's file names and safetensors framing around random bytes."""

import json
import random
from pathlib import Path


def write(folder: Path, shards: int = 96, total_bytes: int = 24_000_000, seed: int = 3) -> None:
    """Shard sizes differ widely, as K3's do."""
    chance = random.Random(seed)
    weights = [chance.uniform(0.15, 1) for _ in range(shards)]
    noise = chance.randbytes(1 << 20)
    index = {}
    (folder / "assets").mkdir(parents=True)
    for number, weight in enumerate(weights, 1):
        size = int(total_bytes * weight / sum(weights))
        name, tensor = f"model-{number:05}-of-{shards:06}.safetensors", f"layers.{number}.weight"
        header = json.dumps({tensor: {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}})
        with (folder / name).open("wb") as shard:
            shard.write(len(header).to_bytes(8, "little") + header.encode())
            for start in range(0, size, len(noise)):
                shard.write((chance.randbytes(16) + noise[16:])[: size - start])
        index[tensor] = name
    small_files = {
        "model.safetensors.index.json": json.dumps({"weight_map": index}),
        "config.json": json.dumps({"architectures": ["KimiK3ForConditionalGeneration"]}),
        "README.md": "A stand-in for the kimi-cluster lab. These are not Kimi K3's weights.\n",
        "assets/empty file.txt": "",
    }
    for name, text in small_files.items():
        (folder / name).write_text(text)
