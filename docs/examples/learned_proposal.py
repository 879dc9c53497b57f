"""Trains a PyTorch guide for a straight-line fit, and uses it on data that it has not seen.

It needs the extra `worldfork[torch]`.
"""

import warnings

import numpy as np
import torch

import worldfork as wf
from worldfork import dist

X = np.linspace(-1, 2, 8)


def line(y):
    intercept = wf.sample("intercept", dist.Normal(0, 2))
    slope = wf.sample("slope", dist.Normal(0, 2))
    wf.observe("y", dist.Normal(intercept + slope * X, 0.5), y)


class LineGuide:
    """q(slope | y) q(intercept | slope, y), each a normal whose mean a layer computes."""

    def __init__(self, steps):
        self.slope = torch.nn.Linear(len(X), 1, dtype=torch.float64)
        self.intercept = torch.nn.Linear(len(X) + 1, 1, dtype=torch.float64)
        self.log_scale = torch.zeros(2, dtype=torch.float64, requires_grad=True)
        parameters = [*self.slope.parameters(), *self.intercept.parameters(), self.log_scale]
        self.optimiser = torch.optim.Adam(parameters, lr=0.05)
        self.schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimiser, steps, 1e-3)

    def law(self, y, slope=None):
        """Of the slope, or given that, of the intercept."""
        if slope is None:
            return torch.distributions.Normal(self.slope(y)[:, 0], self.log_scale[0].exp())
        mean = self.intercept(torch.column_stack([y, slope]))[:, 0]
        return torch.distributions.Normal(mean, self.log_scale[1].exp())

    @torch.no_grad()
    def propose(self, rng, size, y):
        def draw(law):
            value = law.loc + law.scale * torch.tensor(rng.standard_normal(size))
            return value, law.log_prob(value)

        y = torch.tensor(y).expand(size, -1)
        slope = draw(self.law(y))
        return {"slope": slope, "intercept": draw(self.law(y, slope[0]))}

    def update(self, traces):
        y = torch.tensor(traces.observed["y"])
        slope, intercept = (torch.tensor(traces.values[name]) for name in ("slope", "intercept"))
        log_q = self.law(y).log_prob(slope) + self.law(y, slope).log_prob(intercept)
        loss = -torch.tensor(traces.weights) @ log_q
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        self.schedule.step()
        return loss.item()


def main():
    torch.manual_seed(1)
    torch.set_num_threads(1)
    real = [(y,) for y in wf.learn.simulate(line, 0 * X, particles=6, seed=1).observed["y"]]
    new = real.pop()[0]

    guide = LineGuide(steps=300)
    wf.learn.inference_compilation(line, 0 * X, guide=guide, steps=240, seed=2)
    wf.learn.wake_sleep(line, real, guide=guide, steps=30, seed=3)

    post = wf.learn.importance(line, new, guide=guide, seed=4)
    print(post)
    with warnings.catch_warnings(action="ignore"):  # of the very ESS that is printed
        unguided = wf.importance(line, new, seed=4)
    print(f"ESS from the priors: {unguided.stats['ess']:.1f}")
    print(f"ESS from the guide: {post.stats['ess']:.1f}")


if __name__ == "__main__":
    main()
