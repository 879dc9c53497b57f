"""Runs the C++ models of models.cpp under three algorithms."""

import models

import worldfork as wf

ys = [0.9, 2.3, 2.8, 4.4]
print(wf.pgas(models.level, ys, particles=20, draws=300, seed=1).summary())
print(wf.pmmh(models.queue, [1, 3, 6, 7, 10], parameters=["rate"], particles=100, seed=1).summary())
print(wf.nuts(models.mean, ys, seed=1).summary())
