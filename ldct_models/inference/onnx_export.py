"""A model as ONNX, in and out in its task's own unit and at any size."""

import logging
import warnings

import numpy as np
import torch

from ldct_core.errors import FedctError
from ldct_models.model_card import CARD_KEY
from ldct_models.model_file import Model

_TRIED_SHAPES = ((1, 5, 9), (2, 97, 130), (1, 256, 256))
_TOLERANCE = 2.5e-4
"""Of the task's scale: 0.05 HU."""


def encode_onnx(model: Model) -> tuple[bytes, float]:
    """And its largest difference from torch under onnxruntime, which must be within rounding."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise FedctError("ONNX needs an extra: run pip install '.[onnx]' in FedCT's source.") from None
    denoiser, task, rng = model.denoiser.cpu().eval(), model.denoiser.task, np.random.default_rng(0)
    low, high = task.window
    tried = [
        rng.normal(low + (high - low) / 4, task.scale / 4, (count, len(task.channels), *sides)).astype(
            np.float32
        )
        for count, *sides in _TRIED_SHAPES
    ]
    logging.getLogger("torch.onnx").setLevel(
        logging.ERROR
    )  # it remarks on each torchvision operator that it lacks
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            denoiser,
            (torch.from_numpy(tried[1]),),
            input_names=["input"],
            output_names=["output"],
            dynamic_shapes=({0: "batch", 2: "rows", 3: "columns"},),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props.update(
        {CARD_KEY: model.card.model_dump_json(), "fedct_sha256": model.sha256, "unit": task.unit}
    )
    content: bytes = program.model_proto.SerializeToString()
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    worst = max(
        float(np.abs(session.run(None, {"input": one})[0] - denoiser.predict(one)).max()) for one in tried
    )
    if not worst <= _TOLERANCE * task.scale:
        raise FedctError(
            f"The ONNX model differs from the original by {worst:.3g} {task.unit}, so it was not written."
        )
    return content, worst
