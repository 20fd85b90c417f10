"""The workloads in PyTorch, written as an experienced user would. Runs in .venv-bench."""

from collections.abc import Callable
from dataclasses import replace

import timm
import torch
from torch import nn

from benchmarks.augmentation_peers import build_kornia_step
from benchmarks.work import CLASS_COUNT, TTA_VIEW_COUNT, Workload, run_benchmarks

StepFunction = Callable[[], object]

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_AUTOCAST_DTYPES = {"mixed_float16": torch.float16, "mixed_bfloat16": torch.bfloat16}


class WrnBlock(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(True))
        self.branch = nn.Sequential(
            nn.Conv2d(channels, filters, 3, stride, 1, bias=False),
            nn.BatchNorm2d(filters),
            nn.ReLU(True),
            nn.Conv2d(filters, filters, 3, 1, 1, bias=False),
        )
        self.project = None
        if channels != filters:
            self.project = nn.Conv2d(channels, filters, 1, stride, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        activated = self.activate(x)
        return self.branch(activated) + (self.project(activated) if self.project else x)


def build_network(workload: Workload) -> nn.Module:
    pool = [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    if workload.network == "resnet50":
        layers: list[nn.Module] = [timm.create_model("resnet50", num_classes=CLASS_COUNT)]
    elif workload.network == "wrn":
        channels = round(16 * workload.width)
        layers = [nn.Conv2d(3, channels, 3, 1, 1, bias=False)]
        for filters, stride in workload.list_wrn_blocks():
            layers.append(WrnBlock(channels, filters, stride))
            channels = filters
        layers += [nn.BatchNorm2d(channels), nn.ReLU(True), *pool, nn.Linear(channels, CLASS_COUNT)]
    else:
        channels, layers = 3, []
        for filters, size, stride in workload.list_allcnn_layers():
            conv = nn.Conv2d(channels, filters, size, stride, size // 2)
            layers += [conv, nn.BatchNorm2d(filters), nn.ReLU(True)]
            channels = filters
        layers += pool
    return nn.Sequential(*layers).to(DEVICE, memory_format=torch.channels_last)


def build_pytorch_step(workload: Workload) -> StepFunction:
    backends, dtype = torch.backends, _AUTOCAST_DTYPES.get(workload.precision)
    backends.cudnn.allow_tf32 = backends.cuda.matmul.allow_tf32 = (
        workload.precision == "tensorfloat32"
    )
    backends.cudnn.benchmark = True
    model, labels = build_network(workload), torch.from_numpy(workload.make_images()[1]).to(DEVICE)
    augmentation = workload.augmentation if workload.task == "train" else "light"
    augment_batch = build_kornia_step(replace(workload, augmentation=augmentation), DEVICE)
    scaler = torch.amp.GradScaler(DEVICE, enabled=dtype == torch.float16)
    optimizer = (
        torch.optim.Adam(model.parameters(), fused=True)
        if workload.network == "resnet50"
        else torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    )

    def compute_logits() -> torch.Tensor:
        images = augment_batch().contiguous(memory_format=torch.channels_last)
        with torch.autocast(DEVICE, dtype, enabled=bool(dtype)):
            return model(images).float()

    def train() -> float:
        for _ in range(workload.steps):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(compute_logits(), labels)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        return loss.item()

    @torch.inference_mode()
    def evaluate() -> object:
        views = [compute_logits().softmax(1) for _ in range(workload.steps * (1 + TTA_VIEW_COUNT))]
        return torch.stack(views).cpu()

    model.train(workload.task == "train")
    return train if workload.task == "train" else evaluate


if __name__ == "__main__":
    run_benchmarks({"PyTorch": build_pytorch_step})
