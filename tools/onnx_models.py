"""Holds public architectures, exported by both of PyTorch's exporters, against onnxruntime.

    pip install onnxruntime onnxscript timm transformers
    python -m tools.onnx_models FOLDER [PATTERN] [--jobs N] [--dtype f2]

The models are narrow and shallow, with random weights. Their files stay in the folder, and any ONNX file there that has
its inputs beside it in an .npz file is run. The exit status is 1 if one differs, is refused, or leaves a GPU's queue.
"""

import argparse
import functools
import multiprocessing
import re
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn

import gpu

TOLERANCES = {None: 2e-4, "f2": 3e-2, "bfloat16": 2e-1}
"""Of an output's largest value."""
PICTURE_AXES = {0: "batch", 2: "height", 3: "width"}
TRANSFORMER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}


class Picking(nn.Module):
    """A model of the transformers package, with some of its results as a tuple."""

    def __init__(self, kind, configuration, *outputs):
        super().__init__()
        import transformers

        model = getattr(transformers, kind)
        self.model, self.outputs = model(model.config_class(**configuration)), outputs

    def forward(self, x, mask=None):
        result = self.model(x, **({} if mask is None else {"attention_mask": mask}))
        return tuple(result[name] for name in self.outputs)


class Policy(nn.Module):
    """The convolutions of Mnih et al.'s Atari agent, an LSTM whose state is carried outside, and a GRU."""

    def __init__(self):
        super().__init__()
        layers = (nn.Conv2d(4, 8, 8, 4), nn.Conv2d(8, 16, 4, 2), nn.Conv2d(16, 16, 3))
        self.eyes = nn.Sequential(*(part for each in layers for part in (each, nn.ReLU())), nn.Flatten())
        self.memory, self.second, self.heads = nn.LSTM(784, 32), nn.GRU(32, 32), nn.Linear(32, 7)

    def forward(self, frames, h, c):
        seen, (h, c) = self.memory(self.eyes(frames.flatten(0, 1) / 255).unflatten(0, frames.shape[:2]), (h, c))
        actions, value = self.heads(self.second(seen)[0]).split([6, 1], -1)
        return actions.softmax(-1), value, h, c


def pictures(side):
    return {"pixels": torch.rand(2, 3, side, side)}


def words():
    mask = torch.arange(12) < torch.tensor([[12], [7]])
    return {"ids": torch.randint(100, (2, 12)), "mask": mask.long()}


def upscaler():
    sizes = {"embed_dim": 16, "depths": [2], "num_heads": [2], "window_size": 4, "upsampler": "pixelshuffledirect"}
    return Picking("Swin2SRForImageSuperResolution", sizes, "reconstruction"), pictures(16), {}


def detector():
    sizes = TRANSFORMER | {"image_size": [64, 96], "num_detection_tokens": 10, "num_labels": 5}
    return Picking("YolosForObjectDetection", sizes, "logits", "pred_boxes"), pictures(80), {}


def segmenter():
    sizes = {"num_encoder_blocks": 2, "depths": [1, 1], "hidden_sizes": [16, 32], "decoder_hidden_size": 32}
    model = Picking("SegformerForSemanticSegmentation", sizes | {"num_labels": 5}, "logits")
    return model, pictures(64), {"pixels": PICTURE_AXES}


def depth():
    stages = {"out_indices": [1, 2], "reshape_hidden_states": False, "image_size": 70, "patch_size": 14}
    sizes = {"backbone_config": TRANSFORMER | stages | {"model_type": "dinov2"}, "reassemble_hidden_size": 32}
    sizes |= {"neck_hidden_sizes": [16, 32], "reassemble_factors": [2, 0.5], "fusion_hidden_size": 16}
    return Picking("DepthAnythingForDepthEstimation", sizes, "predicted_depth"), pictures(84), {}


def encoder():
    model = Picking("BertModel", TRANSFORMER | {"vocab_size": 100}, "last_hidden_state", "pooler_output")
    return model, words(), dict.fromkeys(("ids", "mask"), {0: "batch", 1: "length"})  # noqa: RUF024


def decoder():
    sizes = TRANSFORMER | {"vocab_size": 100, "num_key_value_heads": 1, "use_cache": False}
    return Picking("LlamaForCausalLM", sizes, "logits"), words(), {}


def classifier():
    """timm's small EfficientNet, padded as TensorFlow pads."""
    import timm

    model = timm.create_model("test_efficientnet", num_classes=10, pad_type="same")
    return model, pictures(64), {"pixels": {0: "batch"}}


def policy():
    inputs = {"frames": 255 * torch.rand(3, 2, 4, 84, 84), "h": torch.randn(1, 2, 32), "c": torch.randn(1, 2, 32)}
    return Policy(), inputs, {}


ARCHITECTURES = {
    each.__name__: each for each in (upscaler, detector, segmenter, depth, encoder, decoder, classifier, policy)
}


def export(path):
    """The usual starting weights make many layers add next to nothing, which would hide a fault in them."""
    name, exporter = path.stem.split("-")
    torch.manual_seed(0)
    model, inputs, axes = ARCHITECTURES[name]()
    with torch.no_grad():
        for each in model.parameters():
            each.normal_(std=each[0].numel() ** -0.5) if each.dim() > 1 else each.add_(0.1 * torch.randn_like(each))
        for each in model.modules():
            if isinstance(each, nn.BatchNorm2d):
                each.momentum = 1
        model.train()(*inputs.values())  # gives the normalisations their statistics
    options = {"dynamo": False, "opset_version": 14, "dynamic_axes": axes}
    if exporter == "dynamo":
        options = {
            "dynamo": True,
            "verbose": False,
            "dynamic_shapes": [axes.get(each) for each in inputs] if axes else None,
        }
    torch.onnx.export(model.eval(), tuple(inputs.values()), path, input_names=[*inputs], **options)
    np.savez(path.with_suffix(".npz"), **{name: each.numpy() for name, each in inputs.items()})


def compare(path, dtype):
    """Whether the file is right, and a line about it."""
    import onnxruntime

    inputs, options = dict(np.load(path.with_suffix(".npz"))), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    wanted = onnxruntime.InferenceSession(path, options).run(None, inputs)
    with gpu.Bridge(allow_cpu=True) as bridge:
        start = time.perf_counter()
        net = gpu.onnx.compile(bridge, path, inputs, dtype=dtype)
        seconds, outputs = time.perf_counter() - start, [bridge.empty(*spec) for spec in net.outputs]
        with bridge.record() as work:
            work.run(net, *map(bridge.array, inputs.values()), out=outputs)
        work.submit()
        assert [each.shape for each in outputs] == [each.shape for each in wanted]
        error = np.max([np.abs(a.numpy() - b).max() / np.abs(b).max() for a, b in zip(outputs, wanted, strict=True)])
        stays = net.route == bridge.route
        words = f"differs by {error:.1e} on the {net.route} route, compiled in {seconds:.0f} s"
        return error <= TOLERANCES[dtype] and stays, words if stays else f"{words}\n{work.explain()}"


def _run(path, dtype):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    try:
        if not path.exists():
            export(path)
        return path, *compare(path, dtype)
    except Exception as error:
        return path, False, f"{type(error).__name__}: {str(error)[:600]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pattern", nargs="?", default="", help="run the files whose names match this")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--dtype", choices=["f2", "bfloat16"])
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    paths = {options.folder / f"{name}-{exporter}.onnx" for name in ARCHITECTURES for exporter in ("script", "dynamo")}
    paths |= {each.with_suffix(".onnx") for each in options.folder.glob("*.npz")}
    chosen, failures = (
        [
            each
            for each in sorted(paths, key=lambda each: each.stem.split("-")[::-1])
            if re.search(options.pattern, each.name)
        ],
        0,
    )
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        for path, is_right, words in pool.imap_unordered(functools.partial(_run, dtype=options.dtype), chosen):
            failures += not is_right
            print(f"{'right ' if is_right else 'FAILED'} {path.name}: {words}", flush=True)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
