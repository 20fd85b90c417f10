"""Feature extraction and fine-tuning in timm and transformers. Runs in .venv-bench."""

import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from torchvision.transforms import v2

from benchmarks.work import FINETUNING_BATCH_SIZE, measure_throughput

EPOCHS, PEAK_LEARNING_RATE = 6, 2e-3


@torch.no_grad()
def extract_features(directory: str, path: str) -> None:
    """Replace the images in `path`, (N, H, W, 3) in [0, 1], with the model's features."""
    images = torch.from_numpy(np.load(path))
    if "architecture" in json.loads(Path(directory, "config.json").read_text()):
        model = timm.create_model(f"local-dir:{directory}", pretrained=True, num_classes=0).eval()
        mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
        np.save(path, model(((images - mean) / std).permute(0, 3, 1, 2)))
        return
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(directory)
    no_preprocessing = {"do_resize": False, "do_center_crop": False, "do_rescale": False}
    inputs = processor(images.permute(0, 3, 1, 2), return_tensors="pt", **no_preprocessing)
    tokens = transformers.AutoModel.from_pretrained(directory)(**inputs).last_hidden_state
    np.save(path, torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))


class FineTuner:
    """ResNet-18 with AdamW, a one-cycle schedule, flips and shifts of 10%, in float32."""

    def __init__(self, arrays: dict[str, np.ndarray], seed: int, freeze: str = "none") -> None:
        torch.manual_seed(seed)
        self.pixels = torch.from_numpy(arrays["x_train"]).permute(0, 3, 1, 2)
        self.labels = torch.from_numpy(arrays["y_train"])
        class_count, image_size = int(self.labels.max()) + 1, self.pixels.shape[-1]
        self.model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=class_count)
        self.model.to(memory_format=torch.channels_last)
        for name in ("conv1", "bn1", "layer1", "layer2") if freeze == "early" else ():
            getattr(self.model, name).requires_grad_(False).eval()
        trainable = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.AdamW(trainable, weight_decay=0, fused=True)
        self.normalize = v2.Normalize(*(self.model.pretrained_cfg[key] for key in ("mean", "std")))
        self.flip = v2.RandomHorizontalFlip()
        self.shift = v2.RandomCrop(image_size, image_size // 10, padding_mode="edge")

    def compute_logits(self, pixels: torch.Tensor) -> torch.Tensor:
        images = self.normalize(pixels / 255)
        return self.model(images.contiguous(memory_format=torch.channels_last))

    def train_step(self, indices: np.ndarray) -> None:
        pixels = torch.stack([self.shift(self.flip(image)) for image in self.pixels[indices]])
        self.optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(self.compute_logits(pixels), self.labels[indices])
        loss.backward()
        self.optimizer.step()


def train_and_evaluate(arrays: dict[str, np.ndarray], seed: int) -> tuple[float, float]:
    """Return the test accuracy and the training time in seconds."""
    tuner, image_count = FineTuner(arrays, seed), len(arrays["y_train"])
    orders = [
        np.random.default_rng([seed, epoch]).permutation(image_count) for epoch in range(EPOCHS)
    ]
    batches = [
        indices
        for order in orders
        for indices in np.array_split(order, -(-image_count // FINETUNING_BATCH_SIZE))
    ]
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        tuner.optimizer, PEAK_LEARNING_RATE, len(batches)
    )
    start_time = time.perf_counter()
    for indices in batches:
        tuner.train_step(indices)
        schedule.step()
    seconds = time.perf_counter() - start_time
    tuner.model.eval()
    with torch.inference_mode():
        chunks = torch.from_numpy(arrays["x_test"]).permute(0, 3, 1, 2).split(FINETUNING_BATCH_SIZE)
        predicted = np.concatenate([tuner.compute_logits(chunk).argmax(1) for chunk in chunks])
    return np.mean(predicted == arrays["y_test"]), seconds


def finetune(path: str, *seeds: str) -> None:
    for seed in seeds:
        print(*train_and_evaluate(dict(np.load(path)), int(seed)))


def print_throughput(path: str) -> None:
    """Print the images per second with no layer frozen, and with the early layers frozen."""
    for freeze in ("none", "early"):
        tuner = FineTuner(dict(np.load(path)), 0, freeze)
        print(
            measure_throughput(
                partial(tuner.train_step, np.arange(FINETUNING_BATCH_SIZE)),
                5,
                FINETUNING_BATCH_SIZE,
            )
        )


if __name__ == "__main__":
    commands = {"features": extract_features, "finetune": finetune, "rates": print_throughput}
    commands[sys.argv[1]](*sys.argv[2:])
