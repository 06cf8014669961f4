"""Filter, smooth and fit more series than one machine holds, over a Dask frame and on the current Dask client."""

from importlib.util import find_spec

if not all(map(find_spec, ("dask", "distributed", "pandas", "pyarrow"))):
    raise ModuleNotFoundError("running on a cluster needs Dask: pip install 'priorly[cluster]'", name="dask")

from priorly.cluster.verbs import filter, fit, smooth

__all__ = ["filter", "fit", "smooth"]
