"""The likelihood of a phylogeny under a birth-death process, by simulating what left no trace.

Along each branch of the tree there were hidden speciations, and each began a side lineage that died
out before the present. The model simulates them: it recurses over the tree, loops a random number
of times, and recurses again to a random depth. Particles fork in the middle of all that.

The method is that of Ronquist et al. (2021), Communications Biology 4, 244. The exact likelihood is
from Nee, May and Harvey (1994), Philosophical Transactions of the Royal Society B 344, 305.
"""

import math
from dataclasses import dataclass

import worldfork as wf
from worldfork import dist


@dataclass
class Node:
    age: float
    children: tuple["Node", ...] = ()


def split(age, left=None, right=None):
    return Node(age, (left or Node(0.0), right or Node(0.0)))


TREE = split(
    6.0,
    split(4.1, split(2.2, split(0.6)), split(1.5)),
    split(3.3, split(1.9, split(0.4), split(1.1))),
)


def survives(age, birth, death):
    """Whether a lineage that is alive `age` ago has a descendant today."""
    age -= wf.sample(None, dist.Exponential(rate=birth + death))
    if age <= 0:
        return True
    if wf.sample(None, dist.Bernoulli(death / (birth + death))):
        return False
    return survives(age, birth, death) or survives(age, birth, death)


def branch(start, node, birth, death):
    """Scores the branch that ends at `node`, and all below it. Counts their hidden speciations."""
    hidden, age = 0, start
    while (age := age - wf.sample(None, dist.Exponential(rate=birth))) > node.age:
        wf.require(not survives(age, birth, death))
        hidden += 1
    # Either daughter of a hidden speciation could be the one we see, and this lineage did not die.
    log_weight = hidden * math.log(2) - death * (start - node.age)
    if node.children:
        log_weight += math.log(birth)
    wf.factor(None, log_weight, barrier=True)
    return hidden + sum(branch(node.age, child, birth, death) for child in node.children)


def phylogeny(root, birth, death):
    return sum(branch(root.age, child, birth, death) for child in root.children)


def exact_log_likelihood(root, birth, death):
    def log_one_descendant(age):
        growth = birth - death
        return 2 * math.log(growth / (birth - death * math.exp(-growth * age))) - growth * age

    def below(node):
        own = math.log(birth) + log_one_descendant(node.age) if node.children else 0.0
        return own + sum(map(below, node.children))

    return 2 * log_one_descendant(root.age) + sum(map(below, root.children))


def main():
    birth, death = 0.4, 0.2
    print(wf.explain(phylogeny, TREE, birth, death))
    post = wf.smc(phylogeny, TREE, birth, death, particles=3000, keep=(), seed=1, progress=False)
    exact = exact_log_likelihood(TREE, birth, death)
    print(f"log likelihood: {post.log_evidence:.2f} (exact: {exact:.2f})")
    print(f"hidden speciations: {post.mean():.2f} ± {post.sd():.2f}")
    assert abs(post.log_evidence - exact) < 0.4
    assert post.stats["replayed_sites"] == 0


if __name__ == "__main__":
    main()
