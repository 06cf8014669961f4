"""Filter, smooth and fit more series than one machine holds, over a Dask frame and on the current Dask client."""

from importlib.util import find_spec

if not all(map(find_spec, ("dask", "distributed", "pandas", "pyarrow"))):
    raise ModuleNotFoundError(
        "a cluster needs the extra priorly[cluster]; in Priorly's clone, run: pip install '.[cluster]'", name="dask"
    )

from priorly.cluster.verbs import filter, fit, smooth, track

__all__ = ["filter", "fit", "smooth", "track"]
