"""Check the `normalisation` study's result on images in plain PyTorch, without flipscope.

    python examples/confirm_normalisation.py FOLDER

FOLDER holds Fashion-MNIST's four gzipped IDX files. A ViT with a layer norm on each raw patch, as
Vasudeva et al. have it, is compared with a CNN and an MLP, first without that norm and then with
it. Sensitivity is the chance that noise of variance 5 in one patch changes the predicted class.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from scipy import stats
from torch import nn
from torch.nn import functional

SIDE, SIGMA, BATCH, EPOCHS = 28, 5**0.5, 128, 2


def load(folder, split):
    def read(name, header):
        content = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header))

    images = read("images-idx3", 16).view(-1, 1, SIDE, SIDE)
    return images / 127.5 - 1, read("labels-idx1", 8).long()


class PatchNorm(nn.Module):
    """Give each patch mean 0 and variance 1."""

    def __init__(self, patch):
        super().__init__()
        self.patch = patch

    def forward(self, images):
        pixels = functional.pixel_unshuffle(images, self.patch)  # A patch's pixels become channels.
        pixels = functional.layer_norm(pixels.movedim(1, -1), [self.patch**2]).movedim(-1, 1)
        return functional.pixel_shuffle(pixels, self.patch)


class ViT(nn.Module):
    def __init__(self, patch, width=32):
        super().__init__()
        self.patch, self.embed = patch, nn.Linear(patch**2, width)
        self.positions = nn.Parameter(torch.randn((SIDE // patch) ** 2, width))
        options = {"dropout": 0.0, "batch_first": True, "norm_first": True}
        layers = [nn.TransformerEncoderLayer(width, 2, 2 * width, **options) for _ in range(2)]
        self.layers = nn.Sequential(*layers)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 10))

    def forward(self, images):
        tokens = self.embed(functional.pixel_unshuffle(images, self.patch).flatten(2).mT)
        return self.head(self.layers(tokens + self.positions).mean(dim=1))


def cnn(patch):
    return nn.Sequential(
        *(nn.Conv2d(1, 12, 5, stride=2, padding=2), nn.ReLU()),
        *(nn.Conv2d(12, 24, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(24 * 7 * 7, 24), nn.ReLU(), nn.Linear(24, 10)),
    )


def mlp(patch):
    return nn.Sequential(nn.Flatten(), nn.Linear(SIDE**2, 48), nn.ReLU(), nn.Linear(48, 10))


# The model, and whether the norm stands in front of it.
ARMS = {
    "ViT, normed": (ViT, True),
    "CNN": (cnn, False),
    "CNN, normed": (cnn, True),
    "MLP": (mlp, False),
    "MLP, normed": (mlp, True),
}


def train(model, images, labels):
    batches = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(labels)).split(BATCH)]
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, total_steps=len(batches))
    for rows in batches:
        optimizer.zero_grad()
        functional.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimizer.step()
        schedule.step()
    model.eval()


@torch.no_grad()
def predict(model, images):
    return torch.cat([model(batch).argmax(dim=1) for batch in images.split(500)])


def sensitivity(model, images, patch):
    """From one noisy patch in each image, at a place drawn uniformly."""
    across = SIDE // patch
    place = functional.one_hot(torch.randint(across**2, (len(images),)), across**2)
    mask = place.view(-1, 1, across, across).repeat_interleave(patch, 2).repeat_interleave(patch, 3)
    noisy = images + SIGMA * mask * torch.randn_like(images)
    flips = (predict(model, noisy) != predict(model, images)).sum().item()
    return max(flips, 0.5) / len(images)  # Half a flip, so that the logarithm exists.


def with_interval(values, shown=lambda value: value):
    """The mean over seeds, with Student's 95% interval."""
    mean, half = np.mean(values), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{shown(mean):.3g} ({shown(mean - half):.3g} to {shown(mean + half):.3g})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1001, 1002, 1003])
    parser.add_argument("--patch", type=int, choices=[4, 7, 14], default=7)
    arguments = parser.parse_args()
    if len(set(arguments.seeds)) < max(2, len(arguments.seeds)):
        parser.error("an interval takes two or more seeds, all different")
    try:
        images, labels = load(arguments.folder, "train")
        held_out, answers = load(arguments.folder, "t10k")
    except OSError as error:
        parser.error(f"the folder must hold Fashion-MNIST's four gzipped IDX files ({error})")

    patch, logs = arguments.patch, {name: [] for name in ARMS}
    print(f"Patches of {patch} pixels, noise of variance 5, {len(labels):,} training images\n")
    print("seed  model        held-out accuracy  sensitivity")
    for seed in arguments.seeds:
        for name, (build, normed) in ARMS.items():
            torch.manual_seed(seed)
            model = nn.Sequential(PatchNorm(patch) if normed else nn.Identity(), build(patch))
            train(model, images, labels)
            accuracy = (predict(model, held_out) == answers).double().mean().item()
            torch.manual_seed(seed)  # Every model faces the same images and noise.
            found = sensitivity(model, images[torch.randperm(len(images))[:10_000]], patch)
            logs[name].append(np.log(found))
            print(f"{seed:<5} {name:<12} {accuracy:<18.3f} {found:.4f}", flush=True)

    print("\nAgainst the ViT, with 95% intervals over seeds:")
    for rival in ("CNN", "MLP"):
        before, after = (
            np.subtract(logs[name], logs["ViT, normed"]) for name in (rival, f"{rival}, normed")
        )
        print(f"{rival}: ratio without the norm {with_interval(before, np.exp)}")
        print(f"{rival}: ratio with the norm {with_interval(after, np.exp)}")
        print(f"{rival}: share of the log gap closed {with_interval(1 - after / before)}")


if __name__ == "__main__":
    main()
