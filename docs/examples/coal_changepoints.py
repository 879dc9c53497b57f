"""How often did the rate of British coal-mining disasters change? Reversible jump finds out.

The rate is a step function with an unknown number of changes. A birth puts a change at a uniform
date and splits that stretch's rate in two; a death undoes one.

The data are the dates of the 191 explosions that killed ten or more people between March 1851 and
March 1962 (Jarrett 1979, "A note on the intervals between coal-mining disasters"). They are the
data set `coal` of the R package boot, by Canty and Ripley, rounded to a thousandth of a year.
"""

import math

import numpy as np

import worldfork as wf
from worldfork import dist, kernels

DATES = """
1851.203 1851.632 1851.969 1851.975 1852.314 1852.347 1852.358 1852.385 1852.977 1853.196 1853.229
1853.319 1853.500 1854.135 1856.396 1856.506 1856.539 1856.618 1857.138 1857.404 1857.582 1858.091
1858.154 1858.406 1858.945 1860.125 1860.169 1860.591 1860.851 1860.919 1860.971 1861.185 1861.738
1861.836 1862.138 1862.893 1862.937 1863.178 1863.794 1863.939 1863.986 1865.459 1865.971 1866.064
1866.340 1866.452 1866.833 1866.948 1866.951 1867.635 1867.854 1867.862 1868.749 1868.903 1868.988
1869.251 1869.442 1869.554 1869.809 1869.875 1870.124 1870.515 1870.559 1870.633 1871.027 1871.151
1871.167 1871.736 1871.816 1872.123 1872.240 1872.769 1873.136 1874.285 1874.546 1874.888 1874.981
1875.329 1875.925 1875.931 1875.931 1876.966 1877.064 1877.105 1877.190 1877.779 1877.809 1878.184
1878.195 1878.236 1878.433 1878.696 1879.036 1879.172 1879.501 1880.057 1880.539 1880.689 1880.944
1881.105 1881.968 1882.129 1882.296 1882.299 1882.335 1882.852 1883.797 1883.851 1884.073 1884.856
1885.168 1885.464 1885.979 1886.617 1886.693 1886.754 1886.921 1887.134 1887.405 1888.298 1889.051
1889.198 1889.793 1890.102 1890.190 1891.252 1891.665 1892.654 1893.508 1894.477 1895.318 1896.070
1896.284 1896.331 1899.630 1901.393 1902.671 1905.056 1905.188 1905.524 1906.773 1908.136 1908.270
1908.629 1909.127 1909.825 1910.357 1910.970 1912.520 1913.784 1914.409 1916.615 1918.031 1922.529
1922.677 1923.569 1927.162 1928.114 1930.154 1930.748 1931.077 1931.830 1931.884 1932.065 1932.864
1932.875 1933.883 1934.723 1935.643 1935.695 1936.596 1937.500 1938.354 1939.821 1940.218 1940.424
1941.420 1941.522 1941.574 1942.001 1942.129 1942.483 1946.945 1947.025 1947.619 1947.638 1947.687
1951.405 1957.883 1960.489 1962.220
"""
START, END = 1851.0, 1963.0


def disasters(dates):
    k = wf.sample("k", dist.Poisson(3.0))
    changes = wf.sample("changes", dist.Uniform(START, END), shape=k)
    rates = wf.sample("rates", dist.Gamma(1.0, rate=0.5), shape=k + 1)  # a year, in order of time
    edges = np.concatenate([[START], np.sort(changes), [END]])
    counts = np.diff(np.searchsorted(dates, edges))
    wf.factor("dates", counts @ np.log(rates) - np.diff(edges) @ rates)
    return rates[np.searchsorted(edges, [1870, 1920, 1955]) - 1]


def choose_jump(latents):
    k = latents["k"]
    if wf.sample("birth", dist.Bernoulli(0.5 if k else 1.0)):
        wf.sample("index", dist.DiscreteUniform(0, k))
        wf.sample("date", dist.Uniform(START, END))
        wf.sample("step", dist.Normal(0.0, 0.5))
    else:
        wf.sample("index", dist.DiscreteUniform(0, k - 1))


def jump(latents, drawn):
    changes, rates, index = list(latents["changes"]), list(latents["rates"]), drawn["index"]
    back = {"birth": not drawn["birth"], "index": index}
    if drawn["birth"]:
        stretch = sum(change < drawn["date"] for change in changes)
        rate, factor = rates[stretch], math.exp(drawn["step"])
        changes.insert(index, drawn["date"])
        rates[stretch : stretch + 1] = rate / factor, rate * factor
        log_jacobian = math.log(2 * rate)
    else:
        back["date"] = changes.pop(index)
        stretch = sum(change < back["date"] for change in changes)
        before, after = rates[stretch : stretch + 2]
        rate, back["step"] = math.sqrt(before * after), math.log(after / before) / 2
        rates[stretch : stretch + 2] = [rate]
        log_jacobian = -math.log(2 * rate)
    return kernels.Jump({"k": len(changes), "changes": changes, "rates": rates}, back, log_jacobian)


KERNEL = kernels.cycle(
    kernels.repeat(kernels.involutive(choose_jump, jump), 2),
    kernels.random_walk(["changes", "rates"]),
)

if __name__ == "__main__":
    dates = np.array(DATES.split(), float)
    post = wf.mcmc(disasters, dates, kernel=KERNEL, keep="k", chains=2, warmup=300, seed=1)
    for k, share in enumerate(np.bincount(post["k"]) / len(post["k"])):
        print(f"P({k} changes) = {share:.2f}")
    for year, mean, sd in zip([1870, 1920, 1955], post.mean(), post.sd(), strict=True):
        print(f"disasters a year around {year}: {mean:.2f} ± {sd:.2f}")
