"""Models on their way to the workers, with the user's own functions inside them."""

import pickle
import site
import sys
import sysconfig
import threading
from types import ModuleType
from typing import Generic, TypeVar

import cloudpickle

from priorly.errors import InputError

Content = TypeVar("Content")
_packing = threading.Lock()  # cloudpickle's list of modules that travel is the whole process's


class Parcel(Generic[Content]):
    """Dask sends a module's function by its name, which a worker cannot import. This sends the code itself."""

    def __init__(self, content: Content) -> None:
        with _packing:
            listed = cloudpickle.list_registry_pickle_by_value()
            modules = [module for module in _users_modules() if module.__name__ not in listed]
            try:
                for module in modules:
                    cloudpickle.register_pickle_by_value(module)
                self._packed: bytes = cloudpickle.dumps(content)
            except (pickle.PicklingError, TypeError) as error:
                raise InputError(f"the model uses something that cannot be sent to the workers: {error}") from error
            finally:
                for module in modules:
                    cloudpickle.unregister_pickle_by_value(module)

    def opened(self) -> Content:
        return pickle.loads(self._packed)

    def __dask_tokenize__(self) -> bytes:
        return self._packed


def _users_modules() -> list[ModuleType]:
    """The Python modules that were imported from outside the installed packages."""
    installed = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    found = []
    for name, module in list(sys.modules.items()):
        facts = vars(module) if type(module) is ModuleType else {}
        file = str(facts.get("__file__"))
        own = file.endswith(".py") and not file.startswith(installed) and name.partition(".")[0] != "priorly"
        if own and facts.get("__name__") == name:
            found.append(module)
    return found
