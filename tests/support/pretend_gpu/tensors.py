"""Tensors that report a device. A mark on a storage says which, and passes to the results of each operation."""

import re
from functools import partial

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pretend_gpu.graphs import flat, spoil
from pretend_gpu.kernels import FLOATS, autocast_dtype, varlen_attention

UNTOUCHED = {"__set__", "_parse_to", "device", "size", "dim", "__len__", "__hash__", "numel", "untyped_storage"}
MAY_MIX = {"view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type", "backward", "grad"}
READS = {
    "item",
    "tolist",
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
    "nonzero",
    "masked_select",
    "unique",
    "equal",
}
"""The host waits for these: it needs their values, or the sizes of their results."""
IN_PLACE = re.compile(r".*[^_]_|__i(add|sub|mul|truediv|and|or)__|__setitem__")


def where(tensor):
    """The card's index, or None."""
    return getattr(tensor.untyped_storage(), "card", None) if tensor.layout == torch.strided else None


def marked(result, index):
    for tensor in flat(result) if index is not None else ():
        if tensor.layout == torch.strided:
            tensor.untyped_storage().card = index
    return result


def mixed(name, tensors):
    found = " and ".join(sorted({"cpu" if where(one) is None else f"cuda:{where(one)}" for one in tensors}))
    return RuntimeError(f"Expected all tensors to be on the same device, but {name} found {found} (pretend GPU)")


class OnDevices(TorchFunctionMode):
    def __init__(self, driver):
        super().__init__()
        self.driver = driver

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name in UNTOUCHED:
            return function(*args, **kwargs)
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "type_as", "cpu", "cuda"):
            return self._convert(name, *args, **kwargs)
        if name == "copy_":
            return self._copy(*args, **kwargs)
        kwargs.pop("pin_memory", None)
        if kwargs.get("device") is not None:
            return self._create(name, function, args, kwargs)
        return self._compute(name, function, args, kwargs)

    def _launch(self, index, function, args, kwargs, written=()):
        self.driver.counts["launches"] += 1
        if graph := self.driver.capturing:
            return marked(graph.record(function, args, kwargs, index=index, written=written), index)
        return marked(function(*args, **kwargs), index)

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        index = where(tensor) if name in ("device", "is_cuda", "is_cpu", "grad") else None
        if index is None or name == "grad":
            return marked(getter(tensor), index)
        return torch.device("cuda", index) if name == "device" else name == "is_cuda"

    def _cross(self, index, non_blocking):
        """Notes a copy from one device to another."""
        if self.driver.capturing:
            raise RuntimeError("Cannot copy between CPU and CUDA tensors during CUDA graph capture (pretend GPU)")
        self.driver.counts["downloads" if index is None else "uploads"] += 1
        if not non_blocking:
            self.driver.synchronize()

    def _convert(self, name, tensor, *args, copy=False, **kwargs):
        if name in ("cpu", "cuda"):
            args, kwargs = args or [kwargs.get("device", name)], {}
        if args and isinstance(args[0], Tensor):
            index, dtype, non_blocking = where(args[0]), args[0].dtype, False
        else:
            device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
            if device is not None and device.type == "meta":
                return tensor.to(*args, **kwargs)
            index = where(tensor) if device is None else self.driver.index(device)
        return self._moved(tensor, index, dtype or tensor.dtype, copy, non_blocking)

    def _moved(self, tensor, index, dtype, copy=False, non_blocking=False):
        if index != where(tensor):
            self._cross(index, non_blocking)
            return marked(tensor.to(dtype, copy=True), index)
        if index is None:
            return tensor.to(dtype, copy=copy)
        return self._launch(index, Tensor.to, (tensor, dtype), {"copy": copy})

    def _copy(self, target, source, non_blocking=False):
        index = where(target)
        if index == where(source):
            same = index is None
            return target.copy_(source) if same else self._launch(index, Tensor.copy_, (target, source), {}, [target])
        self._cross(index, non_blocking)
        if index is None and non_blocking:
            self.driver.in_flight.append(partial(self._arrive, target, source.clone()))
            return spoil(target)
        return target.copy_(source)

    @staticmethod
    def _arrive(target, values):
        with torch._C.DisableTorchFunction():
            target.copy_(values)

    def _create(self, name, function, args, kwargs):
        index = self.driver.index(kwargs["device"])
        if index is None:
            return function(*args, **kwargs)
        kwargs["device"] = "cpu"
        if name in ("tensor", "as_tensor", "asarray"):
            made = function(*args, **kwargs)
            return self._moved(made, index, made.dtype)
        return self._launch(index, function, args, kwargs)

    def _compute(self, name, function, args, kwargs):
        tensors = flat([args, *kwargs.values()])
        places = [where(tensor) for tensor in tensors]
        index = next((place for place in places if place is not None), None)
        if index is None:
            self.driver.counts[f"{name} on the host"] += 1
            return function(*args, **kwargs)
        self._refuse_the_hosts(name, kwargs)
        in_place = IN_PLACE.fullmatch(name)
        if name in ("__getitem__", "__setitem__"):
            self._check_indexing(name, *args)
        elif name in MAY_MIX:
            return marked(function(*args, **kwargs), places[0])
        elif len(set(places)) > 1:
            # A number on the host goes with anything, but can't be written to or joined with a device's tensors.
            numbers = all(
                place == index or (place is None and not t.ndim) for t, place in zip(tensors, places, strict=True)
            )
            if not numbers or name in ("stack", "cat") or (in_place and places[0] is None):
                raise mixed(name, tensors)
        if name in READS:
            self.driver.synchronize()
        if name == "_varlen_attn":
            function = partial(varlen_attention, self.driver.capabilities[index])
            self.driver.counts["varlen"] += 1
        if dtype := autocast_dtype(name):
            args, kwargs = self._cast(args, dtype), {key: self._cast(value, dtype) for key, value in kwargs.items()}
        written = flat(args[0]) if in_place else flat(kwargs.get("out"))
        return self._launch(index, function, args, kwargs, written)

    def _refuse_the_hosts(self, name, kwargs):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert a cuda tensor to numpy (pretend GPU)")
        if kwargs.get("generator") is not None or name.startswith(("_linear_pointwise", "_reorder_linear", "qlinear")):
            raise RuntimeError(f"{name} is the CPU's, or was given its generator (pretend GPU)")
        if name == "scaled_dot_product_attention" and torch.backends.cuda.cudnn_sdp_enabled():
            raise RuntimeError("Attention may go to cuDNN, which builds a plan for each new shape (pretend GPU)")

    def _check_indexing(self, name, tensor, key, value=None):
        """Stricter than CUDA in one way: a mask must be on the device, as one on the host is sent at each use."""
        keys, index = key if isinstance(key, tuple) else (key,), where(tensor)
        for one in (one for one in flat(keys) if one.ndim):
            mask = one.dtype == torch.bool
            if where(one) != index and (mask or where(one) is not None):
                raise mixed(name, [tensor, one])
        by_arrays = [one for one in keys if isinstance(one, list) or getattr(one, "ndim", 0)]
        if by_arrays and isinstance(value, Tensor) and value.ndim and where(value) != index:
            raise mixed(name, [tensor, value])
        if any(not isinstance(one, Tensor) or where(one) is None or one.dtype == torch.bool for one in by_arrays):
            self.driver.synchronize()

    def _cast(self, value, dtype):
        if type(value) in (list, tuple):
            return type(value)(self._cast(one, dtype) for one in value)
        return self._moved(value, where(value), dtype) if isinstance(value, Tensor) and value.dtype in FLOATS else value
