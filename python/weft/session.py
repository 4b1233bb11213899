"""Sessions, which are called as ONNX Runtime's are, and their runs."""

import contextlib
import ctypes
import functools
import math
import os
import threading
import time
import warnings
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from weft._library import DeviceInfo, Error, Request, decode, encode, library
from weft._signals import call_interruptibly
from weft._values import SIGN_EXTENDED, Allocation, Array, Bindings, Feed, is_usable, weft_type
from weft.model import Model, ModelSource, NodeArg

Provider: TypeAlias = str | tuple[str, Mapping[str, object]]

PROVIDERS = {
    "CUDAExecutionProvider": "cuda",
    "OpenCLExecutionProvider": "opencl",
    "CPUExecutionProvider": "cpu",
}
# Python handles a signal only between two calls of the library.
SECONDS_BETWEEN_SIGNALS = 0.05


def get_available_providers() -> list[str]:
    """The providers that this build has a device for. This loads the devices' drivers."""
    kinds, device, index = {"cpu"}, DeviceInfo(), 0
    while library.weft_device_at(index, device):
        kinds.add(decode(device.kind))
        index += 1
    return [name for name, kind in PROVIDERS.items() if kind in kinds]


def _devices_of(providers: Sequence[Provider]) -> str:
    """As in ONNX Runtime, a missing provider is skipped, and the CPU is always there."""
    kinds = ["cpu"]
    for provider in providers:
        name = provider if isinstance(provider, str) else provider[0]
        if PROVIDERS.get(name) == "cpu":
            continue
        if name in get_available_providers():
            kinds.append(PROVIDERS[name])
        else:
            warnings.warn(f"{name} is not available", stacklevel=3)
    return ",".join(kinds)


@functools.cache
def _warn_once(text: str) -> None:
    warnings.warn(f"weft: {text}", RuntimeWarning, stacklevel=5)


def _check_workers(options: ctypes.c_void_p) -> None:
    try:
        library.weft_workers_check(options)
    except Error as advice:
        _warn_once(str(advice))


def _create(model: Model, settings: Mapping[str, object]) -> ctypes.c_void_p:
    options, session = ctypes.c_void_p(), ctypes.c_void_p()
    library.weft_options_create(options)
    try:
        for name, value in settings.items():
            text = ("on" if value else "off") if isinstance(value, bool) else str(value)
            library.weft_options_set(options, encode(name.replace("_", "-")), encode(text))
        _check_workers(options)
        library.weft_session_create(model._handle, options, session)
    finally:
        library.weft_options_free(options)
    return session


def _free(session: ctypes.c_void_p, _model: Model, callers: set[int]) -> None:
    """At exit, a daemon thread may still be inside the session."""
    if not callers:
        library.weft_session_free(session)


class _Call:
    """The bindings of one run."""

    def __init__(self, inputs: Bindings, names: Sequence[str], out: Mapping[str, Array]) -> None:
        self.inputs, self.outputs = inputs, Bindings(names)
        self._given = [out.get(name) for name in names]
        for name in out.keys() - set(names):
            raise Error(f"out['{name}'] is not among the outputs that are asked for")
        for binding, name, array in zip(self.outputs.items, names, self._given, strict=True):
            if array is not None:
                self._check_target(name, array)
                self.outputs.point_at(binding.tensor, array)
        if out:
            self._check_overlaps(out, names)
        self.arguments = (inputs.items, len(inputs.items), self.outputs.items, len(names))

    def _check_target(self, name: str, array: Array) -> None:
        if not is_usable(array) or not array.flags.writeable:
            raise Error(f"out['{name}']: expected a writable array, aligned and in C order")
        if weft_type(array.dtype) in SIGN_EXTENDED:
            raise Error(f"out['{name}']: an array of {array.dtype} cannot be written in place")

    def _check_overlaps(self, out: Mapping[str, Array], names: Sequence[str]) -> None:
        """One pass through the arrays, all of which are dense, in the order of their addresses."""
        named = [(x, None) for x in self.inputs.arrays] + [(out[n], n) for n in names if n in out]
        spans = [(x.ctypes.data, x.nbytes, name) for x, name in named if x.nbytes]
        end, written_end, last_written = 0, 0, None
        for start, size, name in sorted(spans, key=lambda span: span[0]):
            if start < (written_end if name is None else end):
                culprit = last_written if name is None else name
                raise Error(f"out['{culprit}'] overlaps an input or another output")
            end = max(end, start + size)
            if name is not None:
                written_end, last_written = start + size, name

    def results(self) -> list[Any]:
        """The outputs as arrays. Call this once, after the run has succeeded."""
        owners = [
            Allocation(binding.tensor) if array is None else array
            for binding, array in zip(self.outputs.items, self._given, strict=True)
        ]
        return [owner.value() if isinstance(owner, Allocation) else owner for owner in owners]


class InferenceSession:
    """Holds a model's plans and packed weights, and runs it. Any thread may use it.

    `options` are the command's flags, as in workers=4, memory_limit="1G" or seed=7. Of
    ONNX Runtime's `sess_options`, intra_op_num_threads alone is read, as the number of workers.
    """

    def __init__(
        self,
        path_or_bytes: Model | ModelSource,
        sess_options: object = None,
        providers: Sequence[Provider] | None = None,
        **options: str | int | bool,
    ) -> None:
        model = path_or_bytes if isinstance(path_or_bytes, Model) else Model(path_or_bytes)
        if providers:
            options.setdefault("devices", _devices_of(providers))
        if workers := getattr(sess_options, "intra_op_num_threads", 0):
            options.setdefault("workers", workers)
        self._inputs = {port.name: port for port in model.inputs}
        self._outputs = model.outputs
        self._callers: set[int] = set()
        self._handle = _create(model, options)
        model._sessions.add(self)
        weakref.finalize(self, _free, self._handle, model, self._callers)

    def get_inputs(self) -> list[NodeArg]:
        return [port for port in self._inputs.values() if not port.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [port for port in self._inputs.values() if port.has_default]

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        run_options: None = None,
        *,
        out: Mapping[str, Array] | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them. Each is an array, a list of arrays, or None.

        An output that has an array in `out` is written there. Other threads run meanwhile, and so
        do signal handlers: one that raises, as that of Ctrl-C does, cancels the run.
        """
        call = self._call(output_names, input_feed, out)
        self._enter(
            call_interruptibly, library.weft_session_run_until, self._handle, *call.arguments
        )
        return call.results()

    def start(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        *,
        out: Mapping[str, Array] | None = None,
    ) -> "Run":
        """Starts `run` in the background. Leave the arrays alone until the run is done."""
        return Run(self, self._call(output_names, input_feed, out))

    def prepare(self, input_feed: Feed) -> None:
        """Plans for inputs like these and packs the weights, so that the first run need not."""
        inputs = self._bind(input_feed)
        self._enter(library.weft_session_prepare, self._handle, inputs.items, len(inputs.items))

    def cancel(self) -> None:
        """Cancels all the runs so far, in whichever thread."""
        library.weft_session_cancel(self._handle)

    def counter(self, name: str) -> int:
        """What the session has done, such as "plans", "tasks" or "peak_tensor_bytes"."""
        count: int = library.weft_session_counter(self._handle, encode(name))
        if count < 0:
            raise Error(f"no counter is named '{name}'")
        return count

    def __reduce__(self) -> str:
        raise TypeError("a session cannot be copied or pickled")

    def _enter(self, function: Any, *arguments: object) -> None:
        self._callers.add(threading.get_ident())
        try:
            function(*arguments)
        finally:
            self._callers.discard(threading.get_ident())

    def _bind(self, input_feed: Feed) -> Bindings:
        inputs = Bindings(list(input_feed))
        for binding, (name, value) in zip(inputs.items, input_feed.items(), strict=True):
            port = self._inputs.get(name)
            declared = (port.element_type, port.is_sequence) if port else (0, False)
            try:
                inputs.feed(binding.tensor, value, *declared)
            except Error as error:
                raise Error(f"input '{name}': {error}", error.code) from None
        return inputs

    def _call(
        self, names: Sequence[str] | None, input_feed: Feed, out: Mapping[str, Array] | None
    ) -> _Call:
        names = names or [port.name for port in self._outputs]
        return _Call(self._bind(input_feed), names, out or {})


def _abandon(run: ctypes.c_void_p, call: _Call, _session: InferenceSession) -> None:
    library.weft_run_cancel(run)
    with contextlib.suppress(Error):
        library.weft_run_finish(run)
        call.results()  # which frees them


class Run:
    """A run in the background, from InferenceSession.start. One that is dropped is cancelled."""

    def __init__(self, session: InferenceSession, call: _Call) -> None:
        self._handle = ctypes.c_void_p()
        self._call = call
        self._is_settled = False
        self._process = os.getpid()
        self._outcome: list[Any] | Error = Error("the wait for the run was interrupted")
        # Only a thread that holds `_waiting` may wait on the handle or free it. Freeing also takes
        # `_freeing`, which is all that a cancellation needs.
        self._waiting, self._freeing = threading.Lock(), threading.Lock()
        library.weft_session_start(session._handle, Request(*call.arguments), self._handle)
        self._finalizer = weakref.finalize(self, _abandon, self._handle, call, session)

    def done(self) -> bool:
        return self._wait(0)

    def cancel(self) -> None:
        """Makes `result` raise an Error whose code is CANCELLED, unless the run ends first."""
        self._notice_fork()
        with self._freeing:
            if self._finalizer.alive:
                library.weft_run_cancel(self._handle)

    def result(self, timeout: float | None = None) -> list[Any]:
        """What InferenceSession.run would give or raise; or TimeoutError, and the run goes on."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while not self._wait(max(0, min(SECONDS_BETWEEN_SIGNALS, deadline - time.monotonic()))):
            if time.monotonic() >= deadline:
                raise TimeoutError("the run is not done")
        if isinstance(self._outcome, Error):
            raise self._outcome
        return self._outcome

    def _notice_fork(self) -> None:
        """A thread that held a lock at the fork is not here to release it."""
        if self._process != os.getpid():
            self._process = os.getpid()
            self._waiting, self._freeing = threading.Lock(), threading.Lock()

    def _wait(self, seconds: float) -> bool:
        self._notice_fork()
        if not self._waiting.acquire(timeout=seconds):
            return self._is_settled
        try:
            if self._finalizer.alive and library.weft_run_wait(self._handle, seconds):
                self._finish()
            self._is_settled = not self._finalizer.alive
            return self._is_settled
        finally:
            self._waiting.release()

    def _finish(self) -> None:
        with self._freeing:
            self._finalizer.detach()
        try:
            library.weft_run_finish(self._handle)
            self._outcome = self._call.results()
        except Error as error:
            self._outcome = error
