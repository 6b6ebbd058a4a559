"""Keep a model loaded, and time the predictions that `loaded_model.py` asks for.

Each request and each answer is a line of JSON. This uses only the Python interface that every release has.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

import tribe


def main() -> None:
    model = tribe.load(**json.loads(sys.argv[1]))
    for line in sys.stdin:
        stimulus, options, nifti, values = json.loads(line)
        start = time.perf_counter()
        prediction = model.predict(stimulus, **options)
        if nifti:
            prediction.save(nifti)
        seconds = time.perf_counter() - start
        if values:
            np.save(values, prediction.data)
        answer = {
            "seconds": seconds,
            "shape": prediction.data.shape,
            "source": str(Path(tribe.__file__).parents[1].resolve()),
            **vars(prediction.provenance),
        }
        print(json.dumps(answer, default=str), flush=True)


if __name__ == "__main__":
    main()
