"""A healthy job for the benchmark, with two workers: ``START_METHOD BATCHES``."""

import sys

import torch


class Noise(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return 32 * int(sys.argv[2])

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.rand(3, 48, 48)


if __name__ == "__main__":
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Conv2d(16, 3, 3)
    )
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    options = {"num_workers": 2, "multiprocessing_context": sys.argv[1]}
    for batch in torch.utils.data.DataLoader(Noise(), batch_size=32, **options):
        optimiser.zero_grad()
        model(batch).square().mean().backward()
        optimiser.step()
