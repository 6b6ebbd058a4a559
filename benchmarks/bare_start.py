"""Do only what no prediction can avoid at its start: import torch, and read the models' files to the device.

python benchmarks/bare_start.py DEVICE FILE...
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

THREADS, BUFFER_BYTES = 12, 32 * 2**20


def main() -> None:
    device, paths = sys.argv[1], [Path(name) for name in sys.argv[2:]]
    targets = {path: torch.empty(path.stat().st_size, dtype=torch.uint8, device=device) for path in paths}
    pieces = [(path, start) for path in paths for start in range(0, len(targets[path]), BUFFER_BYTES)]

    def read(thread: int) -> int:
        buffer, total = torch.empty(BUFFER_BYTES, dtype=torch.uint8, pin_memory=device == "cuda"), 0
        if device == "cuda":  # so that this thread waits for its own copies alone
            torch.cuda.set_stream(torch.cuda.Stream())
        for path, start in pieces[thread::THREADS]:
            with path.open("rb", buffering=0) as file:
                file.seek(start)
                count = file.readinto(buffer.numpy().data)
            targets[path][start : start + count].copy_(buffer[:count])
            total += count
        return total

    with ThreadPoolExecutor(THREADS) as pool:
        if sum(pool.map(read, range(THREADS))) != sum(map(len, targets.values())):
            raise SystemExit("a file was not read to its end")


if __name__ == "__main__":
    main()
