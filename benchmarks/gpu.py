"""Every speed figure for a GPU, in one run. It needs CUDA."""

import torch

from benchmarks.speed.__main__ import run_comparisons

_COMPARISONS = ("red-cnn", "compact", "routine", "throughput", "precision")


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA GPU. 'python -m benchmarks.speed' runs on any device.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    run_comparisons(_COMPARISONS)


if __name__ == "__main__":
    main()
