"""A Dirichlet-process mixture of normals: how many clusters are there, and where?"""

import numpy as np

import worldfork as wf
from worldfork import dist


def mixture(points):
    """Returns the number of clusters, and the centre of each point's own."""
    restaurant = wf.ChineseRestaurant("z", concentration=1.0)
    centre = wf.memo(lambda table: wf.sample("centre", dist.Normal(0.0, 5.0)), "table")
    for i, point in enumerate(points):
        wf.observe(("y", i), dist.Normal(centre(restaurant.seat()), 0.7), point)
    return len(set(restaurant.tables)), [centre(table) for table in restaurant.tables]


rng = np.random.default_rng(1)
groups = np.arange(18) % 3
points = rng.normal(np.array([-5.0, 0.0, 5.0])[groups], 0.7)

post = wf.smc(mixture, points, particles=2000, keep="z", seed=1)
clusters, centres = post.returns
print(f"log evidence {post.log_evidence:.1f}")
for count in np.unique(clusters):
    print(f"P({count} clusters) = {post.weights[clusters == count].sum():.2f}")

located = post.weights @ centres
for group in range(3):
    print(f"group {group} lies near {located[groups == group].mean():.1f}")

tables = post["z"]
for other in (1, 3):
    together = post.weights @ (tables[:, 0] == tables[:, other])
    print(f"P(points 0 and {other} share a cluster) = {together:.2f}")
